/* Reads an lm's sizes from a file of its weights. */
#include "models/lm/lm.h"
#include "runtime/options.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define BLOCK_PREFIX "blocks."

/* One more than the highest block, so that loading names whatever is missing below it. */
static int64_t count_blocks(const neap_file *file) {
    neap_file_entry entry = {.size = sizeof entry};
    int64_t depth = 0;
    for (int64_t i = 0; neap_file_list(file, i, &entry); i++) {
        if (strncmp(entry.name, BLOCK_PREFIX, strlen(BLOCK_PREFIX)) != 0)
            continue;
        int64_t block = strtoll(entry.name + strlen(BLOCK_PREFIX), NULL, 10);
        if (block >= depth)
            depth = block < NEAP_MAX_DEPTH ? block + 1 : NEAP_MAX_DEPTH + 1;
    }
    return depth;
}

static bool read_heads(const struct saved_model *saved, neap_lm_options *sizes) {
    const char *heads = neap_file_metadata(saved->file, "heads");
    char *end = NULL;
    sizes->heads = heads ? strtoll(heads, &end, 10) : 0;
    if (heads && (*end != '\0' || sizes->heads < 1 || sizes->width % sizes->heads != 0))
        return FAIL_FILE(saved,
                         "has '%s' for its heads, which does not divide its width of %" PRId64,
                         heads, sizes->width);
    return true;
}

static bool read_sizes(const struct saved_model *saved, neap_lm_options *sizes) {
    neap_shape tokens = NEAP_SCALAR, positions = NEAP_SCALAR;
    if (neap_file_find(saved->file, "wte.weight", NULL) ||
        neap_file_find(saved->file, "model.embed_tokens.weight", NULL) ||
        neap_file_find(saved->file, "transformer.wte.weight", NULL))
        return FAIL_FILE(
            saved, "holds a pretrained model's weights, which are read only as their whole folder");
    if (!saved_matrix_shape(saved, "tokens.weight", &tokens) ||
        !saved_matrix_shape(saved, "positions.weight", &positions))
        return false;
    sizes->depth = count_blocks(saved->file);
    sizes->vocabulary = tokens.dims[0];
    sizes->width = tokens.dims[1];
    sizes->context = positions.dims[0];
    if (sizes->depth < 1 || sizes->depth > NEAP_MAX_DEPTH || sizes->width < 1 ||
        sizes->width > NEAP_MAX_WIDTH || sizes->context < 1 || sizes->context > NEAP_MAX_CONTEXT)
        return FAIL_FILE(
            saved, "an lm cannot have depth %" PRId64 ", width %" PRId64 " and context %" PRId64,
            sizes->depth, sizes->width, sizes->context);
    if (sizes->vocabulary < BYTE_VALUES || sizes->vocabulary > NEAP_MAX_VOCABULARY)
        return FAIL_FILE(saved, "an lm cannot have a vocabulary of %" PRId64, sizes->vocabulary);
    return read_heads(saved, sizes);
}

neap_status neap_read_lm_options(neap_ctx *ctx, const char *path, neap_lm_options *options) {
    neap_lm_options sizes = *NEAP_LM_OPTIONS();
    struct saved_model saved = {ctx, path, "an lm", NULL};
    if (saved_open(&saved, "neap_lm_options", &sizes, options) && read_sizes(&saved, &sizes))
        options_export(options, options->size, &sizes);
    return saved_close(&saved);
}
