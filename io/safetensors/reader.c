/* Opens a safetensors file, trusting nothing in it, and reads its tensors piece by piece. */
#include "io/safetensors/reader.h"

#include "io/gguf/gguf.h"
#include "io/pieces.h"
#include "io/safetensors/checksum.h"
#include "io/safetensors/json.h"
#include "io/safetensors/streaming.h"
#include "tensor/context.h"
#include "tensor/storage/encode.h"

#include <errno.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OPENING_BYTES = 32 };

/* What people pass by mistake, known by its first bytes. */
static const struct {
    const char *opening, *description;
} other_formats[] = {
    {"version https://git-lfs", "a Git LFS pointer: fetch the real file with git lfs pull"},
    {"PK\3\4", "a zip archive, such as torch.save writes: use safetensors.torch.save_file"},
    {"\x80\2\x8A", "a pickle, such as torch.save writes: use safetensors.torch.save_file"},
    {"\x80\4\x95", "a pickle: use safetensors.torch.save_file"},
    {"\x80\5\x95", "a pickle: use safetensors.torch.save_file"},
    {"\x1F\x8B\x08", "compressed with gzip: unpack it first"},
    {"\x93NUMPY", "an NPY file"},
    {"\x89HDF", "an HDF5 file"},
    {"<!DOCTYPE", "a web page: the download went wrong"},
    {"<!doctype", "a web page: the download went wrong"},
};

static bool read_from(const struct header *header, int descriptor, void *to, int64_t bytes,
                      int64_t offset) {
    if (read_at(descriptor, to, (size_t)bytes, offset))
        return true;
    return errno == ENODATA ? FAIL_FILE(header, "was cut short while it was being read")
                            : fail_errno(header->ctx, header->path, "read");
}

static bool read_bytes(const struct reader *reader, void *to, int64_t bytes, int64_t offset) {
    return read_from(&reader->header, reader->descriptor, to, bytes, offset);
}

static bool fail_other_format(const struct header *header, const char *opening, uint64_t length) {
    for (int i = 0; i < COUNT_OF(other_formats); i++)
        if (strncmp(opening, other_formats[i].opening, strlen(other_formats[i].opening)) == 0)
            return FAIL_FILE(header, "is not a safetensors file but %s",
                             other_formats[i].description);
    return FAIL_FILE(header,
                     "is not a safetensors file: its first 8 bytes claim a header of %" PRIu64
                     " bytes, and no JSON follows them",
                     length);
}

/* Finds where the header ends, before any memory is spent on it. */
static bool read_opening(struct reader *reader, int64_t file_bytes) {
    const struct header *header = &reader->header;
    if (file_bytes == 0)
        return FAIL_FILE(header, "is empty");
    if (file_bytes <= LENGTH_BYTES)
        return FAIL_FILE(header, "has only %" PRId64 " bytes, too few for a safetensors file",
                         file_bytes);
    char opening[OPENING_BYTES + 1] = "";
    if (!read_bytes(reader, opening, file_bytes < OPENING_BYTES ? file_bytes : OPENING_BYTES, 0))
        return false;
    uint64_t length = 0;
    memcpy(&length, opening, LENGTH_BYTES);
    if (length > MAX_HEADER_BYTES && opening[LENGTH_BYTES] != '{')
        return fail_other_format(header, opening, length);
    if (length > MAX_HEADER_BYTES)
        return FAIL_FILE(header, "claims a header of %" PRIu64 " bytes, and the limit is %d",
                         length, MAX_HEADER_BYTES);
    if ((int64_t)length > file_bytes - LENGTH_BYTES)
        return FAIL_FILE(header,
                         "is cut short: it has %" PRId64 " bytes, and its header alone %" PRIu64,
                         file_bytes, length);
    reader->data_start = LENGTH_BYTES + (int64_t)length;
    return true;
}

static bool read_header(struct reader *reader) {
    int64_t length = reader->data_start - LENGTH_BYTES;
    char *text = host_allocate(reader->header.ctx, (size_t)length, 1);
    bool decoded = text && read_bytes(reader, text, length, LENGTH_BYTES) &&
                   decode_header(&reader->header, text, (size_t)length);
    free(text);
    return decoded;
}

static bool check_version(const struct header *header) {
    const char *text = header_note(header, "", VERSION_KEY);
    int64_t version = FIRST_VERSION;
    if (text && (!parse_note_integer(text, &version) || version < 1))
        return FAIL_FILE(header, "has the senseless " VERSION_KEY " %s", text);
    if (version > LATEST_VERSION)
        return FAIL_FILE(
            header, "has format version %" PRId64 ", and neap %s reads up to %d: use a newer neap",
            version, neap_version(), LATEST_VERSION);
    return true;
}

static int compare_places(const void *left, const void *right) {
    const struct entry *a = left, *b = right;
    if (a->begin != b->begin)
        return a->begin < b->begin ? -1 : 1;
    return (a->end > b->end) - (a->end < b->end);
}

static int compare_names(const void *left, const void *right) {
    return strcmp(((const struct entry *)left)->name, ((const struct entry *)right)->name);
}

static void sort_entries(struct header *header, int (*compare)(const void *, const void *)) {
    if (header->entry_count > 0)
        qsort(header->entries, (size_t)header->entry_count, sizeof *header->entries, compare);
}

static bool check_entry(const struct header *header, const struct entry *entry, int64_t start) {
    int64_t bytes = entry_bytes(entry);
    if (bytes < 0)
        return FAIL_FILE(header, "the size of %s, %s %s, overflows 64 bits", entry->name,
                         entry->type->name, SHAPE_TEXT(entry->shape));
    if (bytes != entry->end - entry->begin)
        return FAIL_FILE(header, "%s is %s %s, which takes %" PRId64 " bytes, but has %" PRId64,
                         entry->name, entry->type->name, SHAPE_TEXT(entry->shape), bytes,
                         entry->end - entry->begin);
    if (entry->begin != start)
        return FAIL_FILE(header,
                         "%s starts at byte %" PRId64 " of the data, not at %" PRId64 ", and so %s",
                         entry->name, entry->begin, start,
                         entry->begin < start ? "overlaps another tensor" : "leaves a hole");
    return true;
}

/* The tensors must cover the data exactly. */
static bool check_layout(struct header *header, int64_t data_bytes) {
    sort_entries(header, compare_places);
    int64_t end = 0;
    for (int64_t i = 0; i < header->entry_count; i++) {
        if (!check_entry(header, &header->entries[i], end))
            return false;
        end = header->entries[i].end;
    }
    if (end != data_bytes)
        return FAIL_FILE(
            header, "is %s: its header describes %" PRId64 " bytes of data, and it has %" PRId64,
            end > data_bytes ? "cut short" : "too long", end, data_bytes);
    sort_entries(header, compare_names);
    return true;
}

#define IF_EDITED "; a program that edits it must drop " CHECKSUM_KEY " and " VERSION_KEY

static bool compare_checksum(struct reader *reader, int64_t file_bytes, const char *saved) {
    XXH64_state_t sum;
    XXH64_reset(&sum, 0);
    for (int64_t done = 0; done < file_bytes; done += PIECE_BYTES) {
        int64_t count = file_bytes - done < PIECE_BYTES ? file_bytes - done : PIECE_BYTES;
        if (!read_bytes(reader, reader->piece, count, done))
            return false;
        if (done == 0)
            memset((char *)reader->piece + CHECKSUM_OFFSET, '0', CHECKSUM_DIGITS);
        XXH64_update(&sum, reader->piece, (size_t)count);
    }
    struct checksum_digits found = checksum_digits(XXH64_digest(&sum));
    return strcmp(found.text, saved) == 0 ||
           FAIL_FILE(&reader->header, "is damaged: its checksum is %s, not %.32s" IF_EDITED,
                     found.text, saved);
}

/* A file has both keys or neither, so that damage to one cannot switch the check off. */
static bool check_checksum(struct reader *reader, int64_t file_bytes) {
    const struct header *header = &reader->header;
    const char *saved = header_note(header, "", CHECKSUM_KEY);
    if (!saved && header_note(header, "", VERSION_KEY))
        return FAIL_FILE(header, "is damaged: it has lost its checksum" IF_EDITED);
    return !saved || lacks_values(header->ctx) || reader->skips_checksum ||
           compare_checksum(reader, file_bytes, saved);
}

static bool read_safetensors(struct reader *reader, int64_t file_bytes) {
    return read_opening(reader, file_bytes) && read_header(reader) &&
           check_version(&reader->header) &&
           check_layout(&reader->header, file_bytes - reader->data_start) &&
           check_checksum(reader, file_bytes);
}

static bool open_file(struct reader *reader, neap_ctx *ctx, const char *path, bool skips_checksum) {
    *reader = (struct reader){
        .header = {.ctx = ctx, .path = path}, .descriptor = -1, .skips_checksum = skips_checksum};
    int64_t file_bytes = 0;
    if (can_use_path(ctx, path))
        reader->descriptor = open_regular_file(ctx, path, "a safetensors file", &file_bytes);
    if (reader->descriptor >= 0)
        reader->base = base_file_open(ctx, reader->descriptor, path);
    reader->piece = reader->descriptor < 0 ? NULL : host_allocate(ctx, 2, PIECE_BYTES);
    if (!reader->piece)
        return false;
    if (fnmatch("*.index.json", path, 0) == 0)
        return read_shards(reader);
    if (!(is_gguf(reader->descriptor) ? read_gguf : read_safetensors)(reader, file_bytes))
        return false;
    for (int64_t i = 0; i < reader->header.entry_count; i++) {
        reader->header.entries[i].descriptor = reader->descriptor;
        reader->header.entries[i].data_start = reader->data_start;
        reader->header.entries[i].base = reader->base;
    }
    return true;
}

bool reader_open(struct reader *reader, neap_ctx *ctx, const char *path) {
    return open_file(reader, ctx, path, false);
}

bool reader_open_header(struct reader *reader, neap_ctx *ctx, const char *path) {
    return open_file(reader, ctx, path, true);
}

void reader_close(struct reader *reader) {
    if (reader->descriptor >= 0)
        close(reader->descriptor);
    while (reader->shard_count > 0)
        reader_close(&reader->shards[--reader->shard_count]);
    base_file_release(reader->base);
    free(reader->shards);
    free(reader->piece);
    json_decref(reader->metadata);
    header_free(&reader->header);
    *reader = (struct reader){.header = reader->header, .descriptor = -1};
}

bool reader_sort(struct reader *reader) {
    struct header *header = &reader->header;
    sort_entries(header, compare_names);
    for (int64_t i = 1; i < header->entry_count; i++)
        if (compare_names(&header->entries[i - 1], &header->entries[i]) == 0)
            return FAIL_FILE(header, "holds %s twice", header->entries[i].name);
    return true;
}

bool reader_rename(struct reader *reader, struct entry *entry, const char *name) {
    char *copy = host_duplicate(reader->header.ctx, name);
    if (copy) {
        free(entry->name);
        entry->name = copy;
    }
    return copy != NULL;
}

static int compare_with_name(const void *name, const void *entry) {
    return strcmp(name, ((const struct entry *)entry)->name);
}

const struct entry *reader_find(const struct reader *reader, const char *name) {
    const struct header *header = &reader->header;
    if (!name || header->entry_count == 0)
        return NULL;
    return bsearch(name, header->entries, (size_t)header->entry_count, sizeof *header->entries,
                   compare_with_name);
}

bool reader_check_type(const struct reader *reader, const struct entry *entry) {
    return entry->type->is_readable ||
           fail_at(reader->header.ctx, reader->header.path, NEAP_ERROR_DTYPE,
                   "%s is %s, which neap cannot read", entry->name, entry->type->name);
}

static int64_t bytes_of(const struct stored_type *type, int64_t count) {
    return type->format ? format_bytes(type->format, count) : count * type->bytes;
}

/* As they are stored, but with the rows in the model's order. */
static bool read_elements(const struct reader *reader, const struct entry *entry, int64_t first,
                          int64_t count, char *to) {
    int64_t width = entry->shape.rank > 1 ? shape_last(entry->shape) : 1;
    for (int64_t end = first + count; first < end; first += count) {
        count = entry->interleaved_rows && width - first % width < end - first
                    ? width - first % width
                    : end - first;
        int64_t from =
            interleaved_row(first / width, entry->interleaved_rows) * width + first % width;
        if (!read_from(&reader->header, entry->descriptor, to, bytes_of(entry->type, count),
                       entry->data_start + entry->begin + bytes_of(entry->type, from)))
            return false;
        to += bytes_of(entry->type, count);
    }
    return true;
}

static char *spare_of(const struct reader *reader) {
    return (char *)reader->piece + PIECE_BYTES;
}

bool reader_compare(struct reader *reader, const struct entry *a, const struct entry *b) {
    bool is_same = a->type == b->type && shape_equal(a->shape, b->shape);
    int64_t total = shape_count(a->shape);
    for (int64_t first = 0; is_same && first < total; first += PIECE_ELEMENTS) {
        int64_t count = total - first < PIECE_ELEMENTS ? total - first : PIECE_ELEMENTS;
        is_same = read_elements(reader, a, first, count, reader->piece) &&
                  read_elements(reader, b, first, count, spare_of(reader)) &&
                  memcmp(reader->piece, spare_of(reader), (size_t)bytes_of(a->type, count)) == 0;
    }
    return is_same;
}

bool reader_fetch(struct reader *reader, const struct entry *entry, int64_t first, int64_t count) {
    const struct stored_type *type = entry->type;
    if (lacks_values(reader->header.ctx)) /* which uploads nothing */
        return true;
    if (!read_elements(reader, entry, first, count,
                       type->format ? spare_of(reader) : reader->piece))
        return false;
    if (type->format)
        decode_elements(type->format, reader->piece, spare_of(reader), count);
    else if (type->widen)
        type->widen(reader->piece, count);
    for (int64_t i = 0; entry->excess != 0 && type->dtype == NEAP_F32 && i < count; i++)
        ((float *)reader->piece)[i] -= entry->excess;
    return true;
}

bool reader_fetch_in(struct reader *reader, const struct entry *entry, int64_t first, int64_t count,
                     neap_format format) {
    if (format == entry->type->format && entry->excess == 0)
        return read_elements(reader, entry, first, count, reader->piece);
    if (!reader_fetch(reader, entry, first, count))
        return false;
    convert_elements(reader->piece, count, entry->type->dtype, NEAP_F32);
    encode_elements(format, spare_of(reader), reader->piece, count);
    memcpy(reader->piece, spare_of(reader), (size_t)format_bytes(format, count));
    return true;
}

bool reader_read(struct reader *reader, const struct entry *entry, int64_t first, int64_t count,
                 struct element_form form, char *to) {
    const struct stored_type *type = entry->type;
    bool is_as_stored = form.format == type->format && entry->excess == 0 &&
                        (form.format || (form.dtype == type->dtype && !type->widen));
    if (is_as_stored)
        return read_elements(reader, entry, first, count, to);
    for (int64_t done = 0; done < count; done += PIECE_ELEMENTS) {
        int64_t size = count - done < PIECE_ELEMENTS ? count - done : PIECE_ELEMENTS;
        if (form.format ? !reader_fetch_in(reader, entry, first + done, size, form.format)
                        : !reader_fetch(reader, entry, first + done, size))
            return false;
        if (!form.format)
            convert_elements(reader->piece, size, type->dtype, form.dtype);
        memmove(to + form_bytes(form, done), reader->piece, (size_t)form_bytes(form, size));
    }
    return true;
}

void reader_copy(struct reader *reader, const struct entry *entry, struct tensor *target,
                 struct source *source) {
    if (!target || target->count == 0 || buffer_renew(target->ctx, target->buffer, source))
        return;
    struct element_form form = form_of(target);
    struct tensor piece = *target; /* for tensor_upload, which needs no shape */
    piece.dtype = NEAP_U8;
    for (int64_t first = 0;
         first < target->count && is_healthy(target->ctx) && !lacks_values(target->ctx);
         first += PIECE_ELEMENTS) {
        int64_t left = target->count - first, count = left < PIECE_ELEMENTS ? left : PIECE_ELEMENTS;
        piece.offset = form_bytes(form, target->offset + first);
        piece.count = form_bytes(form, count);
        if (reader_read(reader, entry, first, count, form, reader->piece))
            tensor_upload(&piece, reader->piece);
    }
}
