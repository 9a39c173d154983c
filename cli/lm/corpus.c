/* Reads a corpus into memory, as text or as token ids. */
#include "lm/corpus.h"

#include "options/options.h"
#include "output/output.h"
#include "paths.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define NPY_MAGIC "\x93NUMPY"
#define MAX_CORPUS_BYTES NEAP_GIB(4)
#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

static int64_t id_at(const neap_array *ids, int64_t i) {
    if (ids->dtype == NEAP_U8)
        return ((const uint8_t *)ids->elements)[i];
    return ids->dtype == NEAP_I32 ? ((const int32_t *)ids->elements)[i]
                                  : ((const int64_t *)ids->elements)[i];
}

neap_dtype token_dtype(int64_t vocabulary) {
    return vocabulary <= UINT8_MAX + 1 ? NEAP_U8 : NEAP_I32;
}

/* So that a plan without --data is exact. Narrower ids take the place of the file's. */
static int convert_ids(const neap_array *ids, neap_dtype dtype, struct corpus *corpus) {
    size_t width = neap_dtype_size(dtype);
    uint8_t *to = ids->elements;
    if (width > neap_dtype_size(ids->dtype))
        to = corpus->bytes = malloc((size_t)corpus->length * width);
    if (!to)
        return failure("%s: the host has no memory to read it into", corpus->name);
    for (int64_t i = 0; i < corpus->length; i++) {
        int32_t id = (int32_t)id_at(ids, i);
        if (dtype == NEAP_U8)
            to[i] = (uint8_t)id;
        else
            memcpy(to + (size_t)i * width, &id, sizeof id);
    }
    corpus->dtype = dtype;
    corpus->tokens = to;
    if (to != ids->elements)
        neap_array_release(ids);
    return 0;
}

bool holds_token_ids(const char *path) {
    return starts_as(path, NPY_MAGIC) || fnmatch("*.np[yz]", path, 0) == 0 ||
           fnmatch("*.npy.gz", path, 0) == 0;
}

int read_token_ids(neap_ctx *ctx, const char *path, int64_t vocabulary, struct corpus *corpus) {
    if (strcmp(path, "-") == 0)
        return misuse("--data must be an NPY file of token ids, not standard input");
    const neap_array *ids = neap_read_npy(ctx, path, .max_bytes = MAX_CORPUS_BYTES);
    if (!ids)
        return failure("%s; --data wants token ids, saved with numpy.save", neap_message(ctx));
    if (ids->dtype != NEAP_U8 && ids->dtype != NEAP_I32 && ids->dtype != NEAP_I64)
        return failure("%s: holds %s, but token ids are integers", path,
                       ids->dtype == NEAP_BOOL ? "bools" : "floats");
    if (ids->shape.rank != 1)
        return failure("%s: has %d dimensions, but token ids have one: save ids.reshape(-1)", path,
                       ids->shape.rank);
    if (ids->shape.dims[0] == 0)
        return failure("%s: holds no tokens", path);
    *corpus =
        (struct corpus){path, "tokens", ids->dtype, ids->elements, ids->shape.dims[0], 0, NULL};
    for (int64_t i = 0; i < corpus->length; i++)
        if (id_at(ids, i) < 0 || id_at(ids, i) >= vocabulary)
            return failure("%s: token id %" PRId64 " at position %" PRId64
                           " is out of range: the model's vocabulary has %" PRId64
                           " tokens, from 0 to %" PRId64,
                           path, id_at(ids, i), i, vocabulary, vocabulary - 1);
    neap_dtype dtype = token_dtype(vocabulary);
    return ids->dtype == dtype ? 0 : convert_ids(ids, dtype, corpus);
}

static bool starts_with(const neap_array *text, const char *opening) {
    return (size_t)text->shape.dims[0] >= strlen(opening) &&
           memcmp(text->elements, opening, strlen(opening)) == 0;
}

int read_corpus(neap_ctx *ctx, const char *path, int64_t vocabulary, struct corpus *corpus) {
    bool is_standard_input = strcmp(path, "-") == 0;
    const char *name = is_standard_input ? "standard input" : path;
    const neap_array *text =
        neap_read_text(ctx, path, .max_bytes = MAX_CORPUS_BYTES, .keep_mark = true);
    if (!text)
        return failure("%s", neap_message(ctx));
    if (text->shape.dims[0] == 0)
        return failure("%s: is empty", name);
    if (!starts_with(text, NPY_MAGIC)) {
        int mark_bytes = starts_with(text, BYTE_ORDER_MARK) ? (int)strlen(BYTE_ORDER_MARK) : 0;
        *corpus = (struct corpus){name,       "bytes", NEAP_U8, text->elements, text->shape.dims[0],
                                  mark_bytes, NULL};
        return 0;
    }
    neap_array_release(text);
    if (is_standard_input || !is_regular_file(path))
        return failure("%s: is an NPY file, whose ids cannot come through a pipe: name the file",
                       name);
    return read_token_ids(ctx, path, vocabulary, corpus);
}

int read_lm_tokens(neap_ctx *ctx, const char *path, int64_t vocabulary, bool is_pretrained,
                   struct corpus *corpus) {
    return is_pretrained || vocabulary != UINT8_MAX + 1
               ? read_token_ids(ctx, path, vocabulary, corpus)
               : read_corpus(ctx, path, vocabulary, corpus);
}

void drop_mark(struct corpus *corpus) {
    corpus->tokens = (const char *)corpus->tokens + corpus->mark_bytes;
    corpus->length -= corpus->mark_bytes;
    corpus->mark_bytes = 0;
}
