/* Reads IDX files: two zero bytes, a type, a rank, each dimension in four bytes, and then the
 * elements, all big-endian. Memory grows as elements arrive, never on the header's word. */
#include "neap/arrays.h"

#include "io/header.h"
#include "io/source.h"
#include "tensor/context.h"
#include "tensor/options.h"

#include <inttypes.h>
#include <stdlib.h>

DEFINE_OPTIONS(array, NEAP_ARRAY_OPTIONS)

enum { WORD_BYTES = 4, FIRST_ELEMENTS = 1 << 16 };

static const struct idx_type {
    int code, bytes;
    neap_dtype dtype;
} types[] = {{0x08, 1, NEAP_U8},  {0x09, 1, NEAP_I32}, {0x0B, 2, NEAP_I32},
             {0x0C, 4, NEAP_I32}, {0x0D, 4, NEAP_F32}, {0x0E, 8, NEAP_F64}};

struct owned_array {
    struct resource resource;
    neap_array array;
};

struct idx {
    neap_ctx *ctx;
    const char *path;
    struct source *source;
    struct idx_type type;
    neap_array *array;
    int64_t count;
};

static uint64_t big_endian(const uint8_t *bytes, int count) {
    uint64_t value = 0;
    for (int i = 0; i < count; i++)
        value = value << 8 | bytes[i];
    return value;
}

static bool read_word(const struct idx *idx, uint8_t word[WORD_BYTES], int index) {
    int64_t got = source_read(idx->source, word, WORD_BYTES);
    if (got == 0 && index == 0)
        return FAIL_FILE(idx, "is empty");
    if (got >= 0 && got < WORD_BYTES)
        return FAIL_FILE(idx, "is cut off: it ends after %" PRId64 " bytes, inside its header",
                         (int64_t)index * WORD_BYTES + got);
    return got == WORD_BYTES;
}

/* What people pass by mistake, known by its first word. */
static const char *guess_format(const uint8_t word[WORD_BYTES]) {
    if (word[0] == '<')
        return "; it looks like a web page, so the download went wrong";
    if (memcmp(word, "vers", WORD_BYTES) == 0)
        return "; it looks like a Git LFS pointer, and git lfs pull fetches the real file";
    return memcmp(word, "\x1F\x8B", 2) == 0 ? "; it looks gzipped twice, so unpack it once" : "";
}

static bool read_header(struct idx *idx) {
    uint8_t word[WORD_BYTES];
    if (!read_word(idx, word, 0))
        return false;
    for (int i = 0; i < COUNT_OF(types); i++)
        if (big_endian(word, 3) == (uint64_t)types[i].code)
            idx->type = types[i];
    if (idx->type.code == 0)
        return FAIL_FILE(idx, "is not an IDX file: it starts with %02X %02X %02X %02X%s", word[0],
                         word[1], word[2], word[3], guess_format(word));
    if (word[3] > NEAP_MAX_RANK)
        return FAIL_FILE(idx, "claims %d axes, and the limit is %d", word[3], NEAP_MAX_RANK);
    idx->array->dtype = idx->type.dtype;
    idx->array->shape.rank = word[3];
    for (int axis = 0; axis < idx->array->shape.rank; axis++) {
        if (!read_word(idx, word, 1 + axis))
            return false;
        idx->array->shape.dims[axis] = (int64_t)big_endian(word, WORD_BYTES);
    }
    return true;
}

static bool check_size(struct idx *idx, int64_t max_bytes) {
    neap_shape shape = idx->array->shape;
    /* Without the zeros, so that no span of an empty shape overflows either. */
    int64_t bytes = (int64_t)neap_dtype_size(idx->type.dtype);
    for (int axis = 0; axis < shape.rank; axis++)
        if (shape.dims[axis] > 0 && __builtin_mul_overflow(bytes, shape.dims[axis], &bytes))
            return FAIL_FILE(idx, "claims the shape %s, whose size overflows", SHAPE_TEXT(shape));
    idx->count = shape_count(shape);
    if (idx->count > 0 && bytes > max_bytes)
        return FAIL_FILE(
            idx, "claims the shape %s, which takes %" PRId64 " bytes, and the limit is %" PRId64,
            SHAPE_TEXT(shape), bytes, max_bytes);
    return true;
}

/* In place, from the last element down, since an element may widen. */
static void decode(struct idx_type type, uint8_t *elements, int64_t count) {
    for (int64_t i = count - 1; type.dtype != NEAP_U8 && i >= 0; i--) {
        uint64_t bits = big_endian(elements + i * type.bytes, type.bytes);
        if (type.dtype == NEAP_F64) {
            memcpy(elements + i * (int64_t)sizeof bits, &bits, sizeof bits);
            continue;
        }
        uint32_t sign = 1U << (8 * type.bytes - 1), extended = ((uint32_t)bits ^ sign) - sign;
        memcpy(elements + i * (int64_t)sizeof extended, &extended, sizeof extended);
    }
}

static bool read_elements(const struct idx *idx) {
    neap_array *array = idx->array;
    int64_t width = (int64_t)neap_dtype_size(array->dtype), stored = idx->type.bytes;
    for (int64_t done = 0; done < idx->count;) {
        int64_t more = done > FIRST_ELEMENTS ? done : FIRST_ELEMENTS;
        more = more < idx->count - done ? more : idx->count - done;
        uint8_t *grown = realloc(array->elements, (size_t)((done + more) * width));
        if (!grown)
            return fail_at(idx->ctx, idx->path, NEAP_ERROR_MEMORY,
                           "the host has no memory for its shape %s", SHAPE_TEXT(array->shape));
        array->elements = grown;
        int64_t got = source_read(idx->source, grown + done * width, more * stored);
        if (got < more * stored)
            return got >= 0 &&
                   FAIL_FILE(idx,
                             "is cut off: its shape %s needs %" PRId64
                             " bytes of data, and it has %" PRId64,
                             SHAPE_TEXT(array->shape), idx->count * stored, done * stored + got);
        decode(idx->type, grown + done * width, more);
        done += more;
    }
    return true;
}

static bool check_end(const struct idx *idx) {
    uint8_t byte = 0;
    int64_t got = source_read(idx->source, &byte, 1);
    if (got > 0)
        return FAIL_FILE(idx,
                         "is damaged: it goes on past the %" PRId64
                         " bytes of data that its shape %s needs",
                         idx->count * idx->type.bytes, SHAPE_TEXT(idx->array->shape));
    return got == 0;
}

static bool read_idx(struct idx *idx, int64_t max_bytes) {
    idx->source = source_open(idx->ctx, idx->path);
    if (!idx->source)
        return false;
    bool is_whole =
        read_header(idx) && check_size(idx, max_bytes) && read_elements(idx) && check_end(idx);
    source_close(idx->source);
    return is_whole;
}

static void destroy_array(struct resource *resource) {
    struct owned_array *owned = CONTAINER_OF(resource, struct owned_array, resource);
    free(owned->array.elements);
    free(owned);
}

const neap_array *neap_read_idx_with(neap_ctx *ctx, const char *path,
                                     const neap_array_options *given) {
    neap_array_options options;
    if (!is_healthy(ctx) || !read_array_options(ctx, given, &options))
        return NULL;
    if (!path || !path[0]) {
        fail(ctx, NEAP_ERROR_ARGUMENT, "read_idx wants a path");
        return NULL;
    }
    struct owned_array *owned = host_allocate(ctx, 1, sizeof *owned);
    if (!owned)
        return NULL;
    if (!read_idx(&(struct idx){.ctx = ctx, .path = path, .array = &owned->array},
                  options.max_bytes)) {
        destroy_array(&owned->resource);
        return NULL;
    }
    context_own(ctx, &owned->resource, destroy_array);
    return &owned->array;
}

void neap_array_release(const neap_array *array) {
    if (!array)
        return;
    free(array->elements);
    *(neap_array *)array = (neap_array){array->dtype, NEAP_SHAPE(0), NULL};
}
