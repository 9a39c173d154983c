/* Writes a GGUF file, a few rows at a time. */
#include "io/gguf/gguf.h"

#include "backends/kernels/math/formats.h"
#include "io/replacement.h"
#include "runtime/context.h"

#include <stdlib.h>

struct output {
    neap_ctx *ctx;
    struct bytes bytes;
};

static void put_unsigned(struct output *output, uint64_t value, size_t bytes) {
    bytes_append(output->ctx, &output->bytes, &value, bytes);
}

static void put_string(struct output *output, struct string text) {
    put_unsigned(output, text.length, sizeof(uint64_t));
    bytes_append(output->ctx, &output->bytes, text.at, text.length);
}

static void put_padding(struct output *output, size_t written) {
    for (; written % GGUF_ALIGNMENT != 0; written++)
        put_unsigned(output, 0, 1);
}

static enum gguf_type type_of(const json_t *value, bool is_in_array) {
    if (json_is_integer(value))
        return is_in_array ? GGUF_I32 : GGUF_U32;
    return json_is_real(value)      ? GGUF_F32
           : json_is_boolean(value) ? GGUF_BOOL
           : json_is_array(value)   ? GGUF_ARRAY
                                    : GGUF_STRING;
}

static void put_value(struct output *output, const json_t *value) {
    if (json_is_array(value)) {
        put_unsigned(output, type_of(json_array_get(value, 0), true), sizeof(uint32_t));
        put_unsigned(output, json_array_size(value), sizeof(uint64_t));
        for (size_t i = 0; i < json_array_size(value); i++)
            put_value(output, json_array_get(value, i));
    } else if (json_is_number(value)) {
        put_unsigned(output,
                     json_is_real(value) ? float_to_bits((float)json_real_value(value))
                                         : (uint64_t)json_integer_value(value),
                     sizeof(uint32_t));
    } else if (json_is_boolean(value)) {
        put_unsigned(output, json_is_true(value), 1);
    } else {
        put_string(output, json_as_string(value));
    }
}

static int64_t bytes_of(const struct gguf_tensor *tensor) {
    return format_bytes(tensor->format, shape_count(tensor->shape));
}

/* Returns the bytes of the whole file. */
static int64_t put_header(struct output *output, const struct gguf_contents *contents) {
    bytes_append(output->ctx, &output->bytes, GGUF_MAGIC, strlen(GGUF_MAGIC));
    put_unsigned(output, GGUF_VERSION, sizeof(uint32_t));
    put_unsigned(output, contents->count, sizeof(uint64_t));
    put_unsigned(output, json_object_size(contents->metadata), sizeof(uint64_t));
    const char *key;
    json_t *value;
    json_object_foreach((json_t *)contents->metadata, key, value) {
        put_string(output, string_of(key));
        put_unsigned(output, type_of(value, false), sizeof(uint32_t));
        put_value(output, value);
    }
    int64_t offset = 0;
    for (const struct gguf_tensor *tensor = contents->tensors;
         tensor < contents->tensors + contents->count; tensor++) {
        put_string(output, string_of(tensor->name));
        put_unsigned(output, (uint64_t)tensor->shape.rank, sizeof(uint32_t));
        for (int axis = tensor->shape.rank - 1; axis >= 0; axis--)
            put_unsigned(output, (uint64_t)tensor->shape.dims[axis], sizeof(uint64_t));
        put_unsigned(output, (uint64_t)traits_of(tensor->format).gguf_type, sizeof(uint32_t));
        put_unsigned(output, (uint64_t)offset, sizeof(uint64_t));
        offset += (bytes_of(tensor) + GGUF_ALIGNMENT - 1) / GGUF_ALIGNMENT * GGUF_ALIGNMENT;
    }
    put_padding(output, output->bytes.length);
    return (int64_t)output->bytes.length + offset;
}

static bool flush(struct output *output, struct replacement *file) {
    size_t count = output->bytes.length;
    output->bytes.length = 0;
    return is_healthy(output->ctx) && replacement_write(file, output->bytes.at, count);
}

int64_t gguf_piece_rows(const struct gguf_tensor *tensor) {
    int64_t rows = GGUF_PIECE_ELEMENTS / shape_last(tensor->shape);
    return rows > 0 ? rows : 1;
}

static void write_tensor(struct output *output, struct replacement *file,
                         const struct gguf_contents *contents, const struct gguf_tensor *tensor) {
    int64_t width = shape_last(tensor->shape), rows = shape_count(tensor->shape) / width;
    for (int64_t first = 0, count; first < rows && flush(output, file); first += count) {
        count = rows - first < gguf_piece_rows(tensor) ? rows - first : gguf_piece_rows(tensor);
        size_t bytes = (size_t)format_bytes(tensor->format, count * width);
        if (bytes_reserve(output->ctx, &output->bytes, bytes) &&
            contents->fetch(tensor, first, count, output->bytes.at, contents->user))
            output->bytes.length = bytes;
    }
    put_padding(output, (size_t)bytes_of(tensor));
}

bool gguf_write(neap_ctx *ctx, const char *path, const struct gguf_contents *contents) {
    struct output output = {ctx, {0}};
    struct replacement file;
    replacement_check(ctx, path, REPLACE_LINK, put_header(&output, contents));
    if (is_healthy(ctx) && replacement_begin(&file, ctx, path, REPLACE_LINK)) {
        for (size_t i = 0; i < contents->count; i++)
            write_tensor(&output, &file, contents, &contents->tensors[i]);
        flush(&output, &file);
        replacement_finish(&file);
    }
    free(output.bytes.at);
    return is_healthy(ctx);
}
