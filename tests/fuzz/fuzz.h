/* What the libFuzzer targets share. scripts/fuzz builds and runs them. */
#ifndef NEAP_TESTS_FUZZ_FUZZ_H
#define NEAP_TESTS_FUZZ_FUZZ_H

#include <neap.h>

struct input {
    const uint8_t *bytes;
    size_t count;
};

struct target {
    const char *name;
    void (*write_seeds)(neap_ctx *ctx); /* into the working directory */
    void (*run)(struct input input);
};

extern const struct target safetensors_target, checkpoint_target, npy_target, idx_target,
    pairs_target;
extern const struct target sizes_target, options_target;
extern const struct target tokenizer_target, template_target, conversations_target, gguf_target;

/* Crashes unless the fact holds, so that libFuzzer keeps the input. */
#define REQUIRE(fact) ((fact) ? (void)0 : crash(#fact, __FILE__, __LINE__))
_Noreturn void crash(const char *fact, const char *file, int line);

neap_ctx *open_small_context(void);

/* The path of a file in memory that holds the input, until the next call of any of these. */
const char *as_file(struct input input);
const char *as_gzipped_file(struct input input);
const char *as_mended_file(struct input input); /* of safetensors: its length and checksum */

bool is_gzipped(struct input input);

/* Whether the file was read. If not, the error must blame it, and the context must recover. */
bool was_accepted(neap_ctx *ctx, const char *path);

void write_seed(const char *name, struct input input);
void write_gzipped_seed(const char *name, struct input input);

/* Of a string literal, which may hold zeros. */
#define LITERAL(text) ((struct input){(const uint8_t *)(text), sizeof(text) - 1})

#endif
