/* libFuzzer's entry points, and the targets' helpers. libFuzzer ignores flags with two dashes:
 *
 *     fuzz                            lists the targets
 *     fuzz --TARGET --seeds           writes its seeds into the working directory
 *     fuzz --TARGET [FLAG...] PATH    fuzzes from a folder of inputs, or repeats one input */
#include "tests/fuzz/fuzz.h"

#include "backends/backend.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <zlib.h>

static const struct target *const targets[] = {
    &npy_target,      &idx_target,           &pairs_target,      &sizes_target,
    &options_target,  &safetensors_target,   &checkpoint_target, &tokenizer_target,
    &template_target, &conversations_target, &gguf_target,       NULL};
static const struct target *chosen;

/* Never opened. Defining it here spares compiling the tuned kernels. */
const struct backend cpu_backend = {0};

int LLVMFuzzerInitialize(const int *count, char ***arguments);
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count);

int LLVMFuzzerInitialize(const int *count, char ***arguments) {
    const char *flag = *count > 1 ? (*arguments)[1] : "";
    for (const struct target *const *target = targets; *target; target++) {
        if (*count == 1)
            puts((*target)->name);
        if (strncmp(flag, "--", 2) == 0 && strcmp(flag + 2, (*target)->name) == 0)
            chosen = *target;
    }
    if (!chosen && *count > 1)
        (void)fprintf(stderr, "fuzz: %s is not a target; run it alone for a list\n", flag);
    if (!chosen)
        exit(*count > 1);
    if (*count == 3 && strcmp((*arguments)[2], "--seeds") == 0) {
        neap_ctx *ctx = neap_open(.device = "reference");
        chosen->write_seeds(ctx);
        REQUIRE(neap_error(ctx) == NEAP_OK);
        neap_close(ctx);
        exit(0);
    }
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count) {
    chosen->run((struct input){bytes, count});
    return 0;
}

void crash(const char *fact, const char *file, int line) {
    (void)fprintf(stderr, "%s:%d: this does not hold: %s\n", file, line, fact);
    abort();
}

neap_ctx *open_small_context(void) {
    neap_ctx *ctx = neap_open(.device = "reference", .budget = NEAP_MIB(1), .guard_memory = true);
    REQUIRE(neap_error(ctx) == NEAP_OK);
    return ctx;
}

const char *as_file(struct input input) {
    static int descriptor = -1;
    static char path[32];
    if (descriptor < 0) {
        descriptor = memfd_create("input", 0);
        (void)snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    }
    REQUIRE(pwrite(descriptor, input.bytes, input.count, 0) == (ssize_t)input.count);
    REQUIRE(ftruncate(descriptor, (off_t)input.count) == 0);
    return path;
}

/* Valid until the next call. */
static struct input gzipped(struct input input) {
    enum { SMALLEST_GZIP_WINDOW = 16 + 9 };
    static uint8_t *packed;
    z_stream stream = {.next_in = (Bytef *)input.bytes, .avail_in = (uInt)input.count};
    REQUIRE(deflateInit2(&stream, 1, Z_DEFLATED, SMALLEST_GZIP_WINDOW, 1, 0) == Z_OK);
    stream.avail_out = (uInt)deflateBound(&stream, input.count);
    free(packed);
    stream.next_out = packed = malloc(stream.avail_out);
    REQUIRE(deflate(&stream, Z_FINISH) == Z_STREAM_END && deflateEnd(&stream) == Z_OK);
    return (struct input){packed, stream.total_out};
}

const char *as_gzipped_file(struct input input) {
    return as_file(gzipped(input));
}

bool is_gzipped(struct input input) {
    return input.count >= 2 && memcmp(input.bytes, "\x1F\x8B", 2) == 0;
}

bool was_accepted(neap_ctx *ctx, const char *path) {
    neap_status status = neap_error(ctx);
    if (status == NEAP_OK)
        return true;
    REQUIRE(status == NEAP_ERROR_FILE || status == NEAP_ERROR_DTYPE || status == NEAP_ERROR_SHAPE ||
            status == NEAP_ERROR_NOT_FINITE);
    REQUIRE(strncmp(neap_message(ctx), path, strlen(path)) == 0);
    REQUIRE(neap_recover(ctx) == NEAP_OK);
    return false;
}

void write_seed(const char *name, struct input input) {
    FILE *file = fopen(name, "wbe");
    REQUIRE(file && fwrite(input.bytes, 1, input.count, file) == input.count && fclose(file) == 0);
}

void write_gzipped_seed(const char *name, struct input input) {
    write_seed(name, gzipped(input));
}
