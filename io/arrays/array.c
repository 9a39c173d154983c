/* Reads an array's elements, which follow its header. Memory grows as elements arrive, never on the
 * header's word. */
#include "io/arrays/array.h"

#include "io/access.h"
#include "runtime/options.h"
#include "tensor/context.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>

DEFINE_OPTIONS(array, NEAP_ARRAY_OPTIONS)

enum { FIRST_ELEMENTS = 1 << 16 };

struct owned_array {
    struct resource resource;
    neap_array array;
};

bool read_header_bytes(struct array_file *file, void *to, int64_t bytes) {
    int64_t got = source_read(file->source, to, bytes);
    if (got < 0)
        return false;
    file->header_bytes += got;
    if (file->header_bytes == 0)
        return FAIL_FILE(file, "is empty");
    return got == bytes ||
           FAIL_FILE(file, "is cut off: it ends after %" PRId64 " bytes, inside its header",
                     file->header_bytes);
}

const char *guess_format(const uint8_t opening[4]) {
    static const struct {
        const char *opening, *guess;
    } formats[] = {
        {"<", "; it looks like a web page, so the download went wrong"},
        {"vers", "; it looks like a Git LFS pointer, and git lfs pull fetches the real file"},
        {"\x1F\x8B", "; it looks gzipped twice, so unpack it once"},
        {"PK\3\4", "; it looks like a zip archive, such as an NPZ file, so unzip it"},
        {"\x93NUM", "; it looks like an NPY file"},
    };
    for (int i = 0; i < COUNT_OF(formats); i++)
        if (memcmp(opening, formats[i].opening, strlen(formats[i].opening)) == 0)
            return formats[i].guess;
    return "";
}

static bool check_size(const struct array_file *file, int64_t max_bytes) {
    neap_shape shape = file->shape;
    /* Without the zeros, so that no span of an empty shape overflows either. */
    int64_t bytes = (int64_t)neap_dtype_size(file->type->dtype);
    for (int axis = 0; axis < shape.rank; axis++)
        if (shape.dims[axis] > 0 && __builtin_mul_overflow(bytes, shape.dims[axis], &bytes))
            return FAIL_FILE(file, "claims the shape %s, whose size overflows", SHAPE_TEXT(shape));
    if (shape_count(shape) > 0 && bytes > max_bytes)
        return FAIL_FILE(
            file, "claims the shape %s, which takes %" PRId64 " bytes, and the limit is %" PRId64,
            SHAPE_TEXT(shape), bytes, max_bytes);
    return true;
}

static bool fail_memory(const struct array_file *file) {
    return fail_at(file->ctx, file->path, NEAP_ERROR_MEMORY,
                   "the host has no memory for its shape %s", SHAPE_TEXT(file->shape));
}

static void reverse_bytes(uint8_t *elements, int64_t count, int64_t width) {
    for (uint8_t *element = elements; element < elements + count * width; element += width) {
        for (int64_t low = 0, high = width - 1; low < high; low++, high--) {
            uint8_t byte = element[low];
            element[low] = element[high];
            element[high] = byte;
        }
    }
}

static bool read_elements(const struct array_file *file, neap_array *array) {
    int64_t count = shape_count(file->shape);
    int64_t width = (int64_t)neap_dtype_size(array->dtype), stored = file->type->bytes;
    for (int64_t done = 0, more; done < count; done += more) {
        more = done > FIRST_ELEMENTS ? done : FIRST_ELEMENTS;
        more = more < count - done ? more : count - done;
        uint8_t *grown = realloc(array->elements, (size_t)((done + more) * width));
        if (!grown)
            return fail_memory(file);
        array->elements = grown;
        uint8_t *fresh = grown + done * width;
        int64_t got = source_read(file->source, fresh, more * stored);
        if (got < more * stored)
            return got >= 0 &&
                   FAIL_FILE(file,
                             "is cut off: its shape %s needs %" PRId64
                             " bytes of data, and it has %" PRId64,
                             SHAPE_TEXT(file->shape), count * stored, done * stored + got);
        if (file->is_big_endian && stored > 1)
            reverse_bytes(fresh, more, stored);
        if (file->type->widen)
            file->type->widen(fresh, more);
    }
    return true;
}

static bool check_end(const struct array_file *file) {
    uint8_t byte = 0;
    int64_t got = source_read(file->source, &byte, 1);
    if (got > 0)
        return FAIL_FILE(file,
                         "is damaged: it goes on past the %" PRId64
                         " bytes of data that its shape %s needs",
                         shape_count(file->shape) * file->type->bytes, SHAPE_TEXT(file->shape));
    return got == 0;
}

static bool make_row_major(const struct array_file *file, neap_array *array) {
    neap_shape shape = array->shape;
    int64_t count = shape_count(shape), strides[NEAP_MAX_RANK], place[NEAP_MAX_RANK] = {0};
    if (!file->is_column_major || shape.rank < 2 || !array->elements)
        return true;
    size_t width = neap_dtype_size(array->dtype);
    char *ordered = calloc((size_t)count, width);
    if (!ordered)
        return fail_memory(file);
    for (int axis = 0; axis < shape.rank; axis++)
        strides[axis] = shape_span(shape, 0, axis);
    for (int64_t to = 0, from = 0; to < count; to++) {
        memcpy(ordered + (size_t)to * width, (char *)array->elements + (size_t)from * width, width);
        for (int axis = shape.rank - 1; axis >= 0; axis--) {
            from += strides[axis];
            if (++place[axis] < shape.dims[axis])
                break;
            from -= strides[axis] * shape.dims[axis];
            place[axis] = 0;
        }
    }
    free(array->elements);
    array->elements = ordered;
    return true;
}

static bool check_unsigned(const struct array_file *file, const neap_array *array) {
    const int64_t *elements = array->elements;
    int64_t count = file->is_unsigned && elements ? shape_count(array->shape) : 0;
    for (int64_t i = 0; i < count; i++)
        if (elements[i] < 0)
            return fail_at(file->ctx, file->path, NEAP_ERROR_DTYPE,
                           "element %" PRId64 " is %" PRIu64 ", which does not fit in int64", i,
                           (uint64_t)elements[i]);
    return true;
}

static void destroy_array(struct resource *resource) {
    struct owned_array *owned = CONTAINER_OF(resource, struct owned_array, resource);
    free(owned->array.elements);
    free(owned);
}

const neap_array *array_adopt(neap_ctx *ctx, neap_array array) {
    struct owned_array *owned = is_healthy(ctx) ? host_allocate(ctx, 1, sizeof *owned) : NULL;
    if (!owned) {
        free(array.elements);
        return NULL;
    }
    owned->array = array;
    context_own(ctx, &owned->resource, destroy_array);
    return &owned->array;
}

static const neap_array *read_data(const struct array_file *file) {
    neap_array array = {file->type->dtype, file->shape, NULL};
    if (read_elements(file, &array) && check_end(file) && make_row_major(file, &array))
        check_unsigned(file, &array);
    return array_adopt(file->ctx, array);
}

const neap_array *read_array(neap_ctx *ctx, const char *call, const char *path,
                             const neap_array_options *given, array_header_reader *read_header) {
    neap_array_options options;
    if (!is_healthy(ctx) || !read_array_options(ctx, given, &options))
        return NULL;
    if (!path || !path[0]) {
        fail(ctx, NEAP_ERROR_ARGUMENT, "%s wants a path", call);
        return NULL;
    }
    struct array_file file = {.ctx = ctx, .path = path, .source = source_open(ctx, path)};
    if (!file.source)
        return NULL;
    const neap_array *array =
        read_header(&file) && check_size(&file, options.max_bytes) ? read_data(&file) : NULL;
    source_close(file.source);
    return array;
}

bool peek_at_array(struct array_file *file, array_header_reader *read_header, bool *is_plain) {
    struct stat status;
    file->source = source_open(file->ctx, file->path);
    if (!file->source)
        return false;
    bool is_read = read_header(file) && check_size(file, INT64_MAX);
    *is_plain = is_read && !source_is_gzip(file->source) && !file->is_column_major &&
                stat(file->path, &status) == 0 &&
                status.st_size - file->header_bytes == shape_count(file->shape) * file->type->bytes;
    source_close(file->source);
    file->source = NULL;
    return is_read;
}

void neap_array_release(const neap_array *array) {
    if (!array)
        return;
    free(array->elements);
    *(neap_array *)array = (neap_array){array->dtype, NEAP_SHAPE(0), NULL};
}
