/* Reads and writes NPY files: a magic string, a version, the header's length, the header, and then
 * the elements. The header is a Python dictionary, such as
 *
 *     {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), } */
#include "io/access.h"
#include "io/arrays/array.h"
#include "io/pieces.h"
#include "io/replacement.h"
#include "tensor/context.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#define MAGIC "\x93NUMPY"

enum { MAGIC_BYTES = 6, VERSION_BYTES = 2, MAX_NPY_HEADER_BYTES = 65535, DATA_ALIGNMENT = 64 };

/* NumPy's code for each type, after its byte order. Of two for one type, the first is written. */
static const struct {
    const char *code, *stored;
} types[] = {{"b1", "BOOL"}, {"i1", "I8"},  {"i2", "I16"}, {"i4", "I32"},
             {"i8", "I64"},  {"u1", "U8"},  {"u2", "U16"}, {"u4", "U32"},
             {"u8", "I64"},  {"f2", "F16"}, {"f4", "F32"}, {"f8", "F64"}};

static const struct {
    char letter;
    const char *description;
} other_kinds[] = {
    {'O', "an object array, which is pickled Python: save numbers of one shape, with a dtype"},
    {'U', "an array of strings"},
    {'S', "an array of strings"},
    {'c', "an array of complex numbers"},
    {'M', "an array of dates"},
    {'m', "an array of durations"},
    {'V', "an array of raw bytes, as NumPy saves bfloat16: convert it to float32"},
};

struct parser {
    struct array_file *file;
    char *at;
};

static void skip_spaces(struct parser *parser) {
    while (isspace((unsigned char)*parser->at))
        parser->at++;
}

static bool accept(struct parser *parser, const char *token) {
    skip_spaces(parser);
    bool is_there = strncmp(parser->at, token, strlen(token)) == 0;
    parser->at += is_there ? strlen(token) : 0;
    return is_there;
}

/* The text between quotes, ended in place, or NULL. */
static const char *accept_string(struct parser *parser) {
    if (!accept(parser, "'") && !accept(parser, "\""))
        return NULL;
    char *start = parser->at, *end = strchr(start, start[-1]);
    if (!end)
        return NULL;
    *end = '\0';
    parser->at = end + 1;
    return start;
}

static bool fail_syntax(const struct parser *parser, const char *wanted) {
    return FAIL_FILE(parser->file, "has a damaged header: %s is missing or wrong", wanted);
}

static bool refuse_type(const struct array_file *file, const char *description, const char *code) {
    return fail_at(file->ctx, file->path, NEAP_ERROR_DTYPE,
                   "has the type '%.16s', and neap reads only bools, integers and floats of up to "
                   "64 bits%s%s",
                   code, *description ? ": this is " : "", description);
}

static bool parse_type(struct parser *parser) {
    struct array_file *file = parser->file;
    if (accept(parser, "["))
        return refuse_type(file, "a structured array, so save one of its fields", "[..]");
    const char *type = accept_string(parser);
    if (!type || !*type)
        return fail_syntax(parser, "'descr'");
    const char *code = strchr("<>|=", type[0]) ? type + 1 : type;
    file->is_big_endian = type[0] == '>';
    file->is_unsigned = strcmp(code, "u8") == 0;
    for (int i = 0; i < COUNT_OF(types); i++) {
        if (strcmp(code, types[i].code) == 0) {
            file->type = stored_type_named(types[i].stored);
            return true;
        }
    }
    for (int i = 0; i < COUNT_OF(other_kinds); i++)
        if (code[0] == other_kinds[i].letter)
            return refuse_type(file, other_kinds[i].description, type);
    return refuse_type(file, "", type);
}

static bool parse_order(struct parser *parser) {
    parser->file->is_column_major = accept(parser, "True");
    return parser->file->is_column_major || accept(parser, "False") ||
           fail_syntax(parser, "'fortran_order'");
}

static bool parse_shape(struct parser *parser) {
    neap_shape *shape = &parser->file->shape;
    if (!accept(parser, "("))
        return fail_syntax(parser, "'shape'");
    for (bool may_go_on = true; !accept(parser, ")"); may_go_on = accept(parser, ",")) {
        if (!may_go_on || !isdigit((unsigned char)*parser->at))
            return fail_syntax(parser, "'shape'");
        if (shape->rank == NEAP_MAX_RANK)
            return FAIL_FILE(parser->file, "has more axes than the limit of %d", NEAP_MAX_RANK);
        errno = 0;
        shape->dims[shape->rank++] = strtoll(parser->at, &parser->at, 10);
        if (errno != 0)
            return FAIL_FILE(parser->file, "claims a shape whose size overflows");
        (void)accept(parser, "L"); /* from Python 2 */
    }
    return true;
}

static bool parse_header(struct parser *parser) {
    struct {
        const char *key;
        bool (*parse)(struct parser *parser);
        bool is_done;
    } fields[] = {{.key = "descr", .parse = parse_type},
                  {.key = "fortran_order", .parse = parse_order},
                  {.key = "shape", .parse = parse_shape}};
    if (!accept(parser, "{"))
        return fail_syntax(parser, "its opening brace");
    for (bool may_go_on = true; !accept(parser, "}"); may_go_on = accept(parser, ",")) {
        const char *key = may_go_on ? accept_string(parser) : NULL;
        int i = 0;
        while (key && i < COUNT_OF(fields) && strcmp(key, fields[i].key) != 0)
            i++;
        if (!key || i == COUNT_OF(fields) || fields[i].is_done || !accept(parser, ":"))
            return fail_syntax(parser, "a key");
        if (!fields[i].parse(parser))
            return false;
        fields[i].is_done = true;
    }
    for (int i = 0; i < COUNT_OF(fields); i++)
        if (!fields[i].is_done)
            return FAIL_FILE(parser->file, "has a damaged header: it lacks '%s'", fields[i].key);
    return true;
}

/* Version 2 widens the length from two bytes to four, and version 3 allows UTF-8 in the header. */
static bool read_header_length(struct array_file *file, uint32_t *length) {
    uint8_t opening[MAGIC_BYTES + VERSION_BYTES];
    if (!read_header_bytes(file, opening, sizeof opening))
        return false;
    if (memcmp(opening, MAGIC, MAGIC_BYTES) != 0)
        return FAIL_FILE(file, "is not an NPY file, as numpy.save writes%s", guess_format(opening));
    int major = opening[MAGIC_BYTES], minor = opening[MAGIC_BYTES + 1];
    if (major < 1 || major > 3 || minor != 0)
        return FAIL_FILE(file, "has NPY version %d.%d, and neap reads 1.0, 2.0 and 3.0", major,
                         minor);
    if (!read_header_bytes(file, length, major == 1 ? sizeof(uint16_t) : sizeof(uint32_t)))
        return false;
    return *length <= MAX_NPY_HEADER_BYTES ||
           FAIL_FILE(file, "claims a header of %" PRIu32 " bytes, and the limit is %d", *length,
                     MAX_NPY_HEADER_BYTES);
}

bool read_npy_header(struct array_file *file) {
    uint32_t length = 0;
    char *text = read_header_length(file, &length) ? host_allocate(file->ctx, length + 1, 1) : NULL;
    bool is_read =
        text && read_header_bytes(file, text, length) && parse_header(&(struct parser){file, text});
    free(text);
    return is_read;
}

const neap_array *neap_read_npy_with(neap_ctx *ctx, const char *path,
                                     const neap_array_options *options) {
    return read_array(ctx, "read_npy", path, options, read_npy_header);
}

struct npy_writer {
    struct replacement file;
    void *piece;
};

/* Version 1.0, spelled as NumPy spells it. */
static bool write_header(struct replacement *file, const struct tensor *x) {
    const struct stored_type *type = stored_type_of(x->dtype);
    int row = 0;
    while (strcmp(types[row].stored, type->name) != 0)
        row++;
    struct shape_text dims = shape_text(x->shape);
    char text[sizeof dims + 2 * (size_t)DATA_ALIGNMENT];
    int used = snprintf(text, sizeof text,
                        "{'descr': '%c%s', 'fortran_order': False, 'shape': (%.*s%s), }",
                        type->bytes == 1 ? '|' : '<', types[row].code, (int)strlen(dims.text) - 2,
                        dims.text + 1, x->shape.rank == 1 ? "," : "");
    int before = MAGIC_BYTES + VERSION_BYTES + sizeof(uint16_t);
    uint16_t length = (uint16_t)(used + DATA_ALIGNMENT - (before + used) % DATA_ALIGNMENT);
    memset(text + used, ' ', (size_t)(length - used));
    text[length - 1] = '\n';
    return replacement_write(file, MAGIC "\1\0", MAGIC_BYTES + VERSION_BYTES) &&
           replacement_write(file, &length, sizeof length) && replacement_write(file, text, length);
}

static void write_piece(neap_tensor piece, int64_t first, void *user) {
    struct npy_writer *writer = user;
    neap_dtype dtype = neap_dtype_of(piece);
    int64_t count = neap_count(piece);
    if (neap_to_array(piece, dtype, writer->piece, count) == NEAP_OK)
        replacement_write(&writer->file, writer->piece, (size_t)count * neap_dtype_size(dtype));
}

static bool check_writable(const struct tensor *x, const char *path) {
    if (!path || !path[0])
        return fail(x->ctx, NEAP_ERROR_ARGUMENT, "write_npy wants a path");
    if (lacks_values(x->ctx))
        return fail_at(x->ctx, path, NEAP_ERROR_ARGUMENT,
                       "was not written, since %s has no values to save", x->ctx->device->stand_in);
    return !is_torn(x->buffer) ||
           fail_at(x->ctx, path, NEAP_ERROR_ARGUMENT,
                   "was not written, since a step that failed is partly applied to it");
}

neap_status neap_write_npy(neap_tensor x, const char *path) {
    const struct tensor *tensor = resolve(x, "write_npy");
    if (!tensor || !is_healthy(x.ctx))
        return x.ctx ? neap_error(x.ctx) : NEAP_ERROR_HANDLE;
    if (!check_writable(tensor, path))
        return neap_error(x.ctx);
    struct npy_writer writer = {.piece = host_allocate(x.ctx, PIECE_BYTES, 1)};
    if (writer.piece && replacement_begin(&writer.file, x.ctx, path, FOLLOW_LINK)) {
        if (write_header(&writer.file, tensor))
            visit_pieces(x, write_piece, &writer);
        replacement_finish(&writer.file);
    }
    free(writer.piece);
    return neap_error(x.ctx);
}
