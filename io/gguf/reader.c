/* Reads the header of a GGUF file, trusting nothing in it. */
#include "io/gguf/gguf.h"

#include "backends/kernels/math/formats.h"
#include "runtime/context.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

/* A value takes up to 100 bytes of memory besides its text. The largest tokenizers have 1.3M. */
enum { MOST_HEADER_BYTES = 128 << 20, MOST_VALUES = 4 << 20, MOST_TENSORS = 1 << 18 };

struct parser {
    neap_ctx *ctx;
    const char *path;
    FILE *file;
    int64_t offset, file_bytes, values;
    struct bytes text;
};

bool is_gguf(int descriptor) {
    char opening[sizeof GGUF_MAGIC] = "";
    return pread(descriptor, opening, strlen(GGUF_MAGIC), 0) > 0 &&
           strcmp(opening, GGUF_MAGIC) == 0;
}

static bool check_room(const struct parser *parser, uint64_t bytes) {
    if (bytes > (uint64_t)(parser->file_bytes - parser->offset))
        return FAIL_FILE(parser, "is cut short or damaged: its header goes past its end");
    return (uint64_t)parser->offset + bytes <= MOST_HEADER_BYTES ||
           FAIL_FILE(parser, "has a header that is longer than the limit of %d bytes",
                     MOST_HEADER_BYTES);
}

static bool read_bytes(struct parser *parser, void *to, size_t count) {
    if (!is_healthy(parser->ctx) || !check_room(parser, count))
        return false;
    parser->offset += (int64_t)count;
    return fread_unlocked(to, 1, count, parser->file) == count ||
           FAIL_FILE(parser, "was cut short while it was being read");
}

/* 0 on failure. */
static uint64_t read_unsigned(struct parser *parser, size_t bytes) {
    uint64_t value = 0;
    return read_bytes(parser, &value, bytes) ? value : 0;
}

/* Valid until the next one, and followed by a zero. */
static struct string read_string(struct parser *parser) {
    uint64_t length = read_unsigned(parser, sizeof length);
    if (!check_room(parser, length) || !bytes_reserve(parser->ctx, &parser->text, length) ||
        !read_bytes(parser, parser->text.at, length))
        return string_of("");
    parser->text.at[length] = '\0';
    return (struct string){parser->text.at, length};
}

static json_t *read_scalar(struct parser *parser, enum gguf_type type) {
    static const size_t sizes[GGUF_TYPE_COUNT] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};
    if (type == GGUF_STRING) {
        struct string text = read_string(parser);
        return json_stringn_nocheck(text.at, text.length);
    }
    uint64_t bits = read_unsigned(parser, sizes[type]), sign = UINT64_C(1) << (8 * sizes[type] - 1);
    double real = float_from_bits((uint32_t)bits);
    if (type == GGUF_F64)
        memcpy(&real, &bits, sizeof real);
    if (type == GGUF_F32 || type == GGUF_F64)
        return isfinite(real) ? json_real(real) : json_null();
    if (type == GGUF_BOOL)
        return json_boolean(bits);
    bool has_sign = type == GGUF_I8 || type == GGUF_I16 || type == GGUF_I32;
    return json_integer((json_int_t)(has_sign ? (bits ^ sign) - sign : bits));
}

static bool count_values(struct parser *parser, uint64_t count) {
    if (!check_room(parser, count))
        return false;
    parser->values += (int64_t)count;
    return parser->values <= MOST_VALUES ||
           FAIL_FILE(parser, "has more than the limit of %d values in its metadata", MOST_VALUES);
}

static json_t *read_value(struct parser *parser) {
    uint64_t type = read_unsigned(parser, sizeof(uint32_t));
    bool is_array = type == GGUF_ARRAY;
    type = is_array ? read_unsigned(parser, sizeof(uint32_t)) : type;
    if (type >= GGUF_TYPE_COUNT || type == GGUF_ARRAY) {
        FAIL_FILE(parser, "has %s before byte %" PRId64,
                  type == GGUF_ARRAY ? "an array of arrays" : "a value of an unknown type",
                  parser->offset);
        return NULL;
    }
    if (!is_array)
        return read_scalar(parser, (enum gguf_type)type);
    json_t *array = json_array();
    uint64_t count = read_unsigned(parser, sizeof count);
    for (count_values(parser, count); count > 0 && is_healthy(parser->ctx); count--)
        json_add(parser->ctx, array, read_scalar(parser, (enum gguf_type)type));
    return array;
}

static void read_metadata(struct parser *parser, uint64_t count, json_t *metadata) {
    for (count_values(parser, count); count > 0 && is_healthy(parser->ctx); count--) {
        char *key = host_duplicate(parser->ctx, read_string(parser).at);
        json_check(parser->ctx, json_object_set_new_nocheck(metadata, key, read_value(parser)));
        free(key);
    }
}

static const struct stored_type *type_numbered(struct parser *parser, const char *name) {
    static const char *const others[] = {
        [9] = "Q8_1",     [10] = "Q2_K",   [11] = "Q3_K",    [15] = "Q8_K",
        [16] = "IQ2_XXS", [17] = "IQ2_XS", [18] = "IQ3_XXS", [19] = "IQ1_S",
        [20] = "IQ4_NL",  [21] = "IQ3_S",  [22] = "IQ2_S",   [23] = "IQ4_XS",
        [29] = "IQ1_M",   [34] = "TQ1_0",  [35] = "TQ2_0",   [39] = "MXFP4"};
    uint64_t number = read_unsigned(parser, sizeof(uint32_t));
    for (int format = 0; format < FORMAT_COUNT; format++)
        if ((uint64_t)traits_of((neap_format)format).gguf_type == number)
            return stored_type_in((neap_format)format);
    bool has_name = number < (uint64_t)COUNT_OF(others) && others[number];
    fail_at(parser->ctx, parser->path, NEAP_ERROR_DTYPE,
            "%s is of type %" PRIu64
            "%s%s, and neap reads F32, F16, BF16, Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, "
            "Q4_K, Q5_K and Q6_K",
            name, number, has_name ? ", " : "", has_name ? others[number] : "");
    return stored_type_in(NEAP_FORMAT_PLAIN);
}

static void read_entry(struct parser *parser, struct header *header) {
    const char *name = read_string(parser).at;
    uint64_t rank = read_unsigned(parser, sizeof(uint32_t));
    if (rank < 1 || rank > GGUF_MAX_RANK) {
        FAIL_FILE(parser, "%s has %" PRIu64 " axes", name, rank);
        return;
    }
    struct entry entry = {.shape.rank = (int)rank};
    int64_t count = 1;
    bool fits = true;
    for (int axis = entry.shape.rank - 1; axis >= 0; axis--) { /* the file has the last one first */
        entry.shape.dims[axis] = (int64_t)read_unsigned(parser, sizeof(uint64_t));
        fits &= entry.shape.dims[axis] > 0 &&
                !__builtin_mul_overflow(count, entry.shape.dims[axis], &count);
    }
    entry.type = type_numbered(parser, name);
    entry.begin = (int64_t)read_unsigned(parser, sizeof(uint64_t));
    neap_format format = entry.type->format;
    if (!fits || count / 2 > parser->file_bytes || entry.begin < 0 ||
        entry.begin > parser->file_bytes)
        FAIL_FILE(parser, "is cut short or damaged: it cannot hold %s, %s", name,
                  SHAPE_TEXT(entry.shape));
    else if (shape_last(entry.shape) % traits_of(format).elements != 0)
        FAIL_FILE(parser, "%s is %s, whose rows are no whole blocks of %s", name,
                  SHAPE_TEXT(entry.shape), entry.type->name);
    if (!is_healthy(parser->ctx))
        return;
    entry.end = entry.begin + format_bytes(format, count);
    header_add_entry(header, name, entry);
}

static bool place_data(struct reader *reader, const struct parser *parser) {
    const json_t *given = member_of(reader->metadata, "general.alignment");
    int64_t alignment = given ? json_integer_value(given) : GGUF_ALIGNMENT;
    if (alignment < 1 || alignment > INT32_MAX)
        return FAIL_FILE(parser, "has a senseless general.alignment");
    if (json_integer_value(member_of(reader->metadata, "split.count")) > 1)
        return FAIL_FILE(parser,
                         "is one of several parts: join them with llama-gguf-split --merge");
    reader->data_start = (parser->offset + alignment - 1) / alignment * alignment;
    for (int64_t i = 0; i < reader->header.entry_count; i++)
        if (reader->header.entries[i].end > parser->file_bytes - reader->data_start)
            return FAIL_FILE(parser,
                             "is cut short: it has %" PRId64 " bytes, and %s ends at %" PRId64,
                             parser->file_bytes, reader->header.entries[i].name,
                             reader->data_start + reader->header.entries[i].end);
    return reader_sort(reader);
}

static void read_header(struct parser *parser, struct reader *reader) {
    read_unsigned(parser, strlen(GGUF_MAGIC));
    uint64_t version = read_unsigned(parser, sizeof(uint32_t));
    if (version < 2 || version > GGUF_VERSION)
        FAIL_FILE(parser, "is GGUF of version %" PRIu64 ", and neap reads 2 and 3, little-endian",
                  version);
    uint64_t tensors = read_unsigned(parser, sizeof tensors),
             keys = read_unsigned(parser, sizeof keys);
    if (tensors > MOST_TENSORS)
        FAIL_FILE(parser, "claims %" PRIu64 " tensors, and the limit is %d", tensors, MOST_TENSORS);
    read_metadata(parser, keys, reader->metadata);
    for (; tensors > 0 && is_healthy(parser->ctx); tensors--)
        read_entry(parser, &reader->header);
}

bool read_gguf(struct reader *reader, int64_t file_bytes) {
    struct parser parser = {
        .ctx = reader->header.ctx, .path = reader->header.path, .file_bytes = file_bytes};
    reader->metadata = json_object();
    if (!json_check(parser.ctx, !reader->metadata))
        return false;
    parser.file = fopen(parser.path, "rbe");
    if (!parser.file)
        return fail_errno(parser.ctx, parser.path, "open");
    read_header(&parser, reader);
    (void)fclose(parser.file);
    free(parser.text.at);
    return is_healthy(parser.ctx) && place_data(reader, &parser);
}

json_t *gguf_read_metadata(neap_ctx *ctx, const char *path) {
    int descriptor = open_regular_file(ctx, path, "a GGUF file", NULL);
    if (descriptor < 0)
        return NULL;
    if (!is_gguf(descriptor))
        fail_at(ctx, path, NEAP_ERROR_FILE, "is neither a model's folder nor a GGUF file");
    close(descriptor);
    struct reader reader;
    json_t *metadata = reader_open_header(&reader, ctx, path) ? json_incref(reader.metadata) : NULL;
    reader_close(&reader);
    return metadata;
}
