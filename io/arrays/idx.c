/* Reads IDX files: two zero bytes, a type, a rank, each dimension in four bytes, and then the
 * elements, all big-endian. */
#include "io/access.h"
#include "io/arrays/array.h"
#include "runtime/context.h"

enum { WORD_BYTES = 4 };

static const struct {
    int code;
    const char *name;
} types[] = {{0x08, "U8"},  {0x09, "I8"},  {0x0B, "I16"},
             {0x0C, "I32"}, {0x0D, "F32"}, {0x0E, "F64"}};

static int64_t big_endian(const uint8_t *bytes, int count) {
    int64_t value = 0;
    for (int i = 0; i < count; i++)
        value = value << 8 | bytes[i];
    return value;
}

bool read_idx_header(struct array_file *file) {
    uint8_t word[WORD_BYTES];
    if (!read_header_bytes(file, word, WORD_BYTES))
        return false;
    for (int i = 0; i < COUNT_OF(types); i++)
        if (big_endian(word, 3) == types[i].code)
            file->type = stored_type_named(types[i].name);
    if (!file->type)
        return FAIL_FILE(file, "is not an IDX file: it starts with %02X %02X %02X %02X%s", word[0],
                         word[1], word[2], word[3], guess_format(word));
    if (word[3] > NEAP_MAX_RANK)
        return FAIL_FILE(file, "claims %d axes, and the limit is %d", word[3], NEAP_MAX_RANK);
    file->is_big_endian = true;
    file->shape.rank = word[3];
    for (int axis = 0; axis < file->shape.rank; axis++) {
        if (!read_header_bytes(file, word, WORD_BYTES))
            return false;
        file->shape.dims[axis] = big_endian(word, WORD_BYTES);
    }
    return true;
}

const neap_array *neap_read_idx_with(neap_ctx *ctx, const char *path,
                                     const neap_array_options *options) {
    return read_array(ctx, "read_idx", path, options, read_idx_header);
}
