/* Lays a safetensors file out, and writes it piece by piece with its checksum. */
#include "io/safetensors/writer.h"

#include "io/pieces.h"
#include "io/safetensors/checksum.h"
#include "io/safetensors/json.h"
#include "io/safetensors/merging.h"
#include "tensor/storage/encode.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { WIDEST_ELEMENT = 8 };

/* The metadata that every file starts with. */
enum { CHECKSUM_NOTE, VERSION_NOTE };

bool writer_begin(struct writer *writer, neap_ctx *ctx, const char *path) {
    *writer = (struct writer){.header = {.ctx = ctx, .path = path}};
    struct header *header = &writer->header;
    if (!can_use_path(ctx, path))
        return false;
    if (lacks_values(ctx))
        return FAIL_ARGUMENT(header, "was not written, since %s has no values to save",
                             ctx->device->stand_in);
    /* Hugging Face's loaders look for "format", which says whose layouts the weights have. */
    return neap_synchronize(ctx) == NEAP_OK &&
           header_add_note(header, "", CHECKSUM_KEY, BLANK_CHECKSUM) &&
           header_add_note(header, "", VERSION_KEY, integer_note(FIRST_VERSION).text) &&
           header_add_note(header, "", "format", "pt");
}

void writer_set_version(struct writer *writer, int version) {
    if (is_healthy(writer->header.ctx))
        writer->header.notes[VERSION_NOTE].value[0] = (char)('0' + version);
}

bool writer_add_metadata(struct writer *writer, const neap_metadata *items, int64_t count) {
    bool added = check_metadata(&writer->header, "metadata", items, count);
    for (int64_t i = 0; i < count && added; i++)
        added = header_add_note(&writer->header, "", items[i].key, items[i].value);
    return added;
}

void writer_add_tensor(struct writer *writer, const char *name, struct written value) {
    struct header *header = &writer->header;
    if (!is_healthy(header->ctx))
        return;
    if (is_torn(resolve(value.tensor, "save")->buffer)) {
        FAIL_ARGUMENT(header,
                      "was not written, since a step that failed is partly applied: it changed %s",
                      name);
        return;
    }
    struct written *values =
        host_grow(header->ctx, writer->values, (size_t)header->entry_count, sizeof *values);
    if (!values)
        return;
    writer->values = values;
    values[header->entry_count] = value;
    /* Safetensors has no blocks, and 16 bits could round a small adapter away. */
    neap_format format = neap_format_of(value.tensor);
    const struct stored_type *type = format && !is_quantized(format) && !value.merges
                                         ? stored_type_in(format)
                                         : stored_type_of(neap_dtype_of(value.tensor));
    header_add_entry(header, name,
                     (struct entry){.type = type, .shape = neap_shape_of(value.tensor)});
}

struct output {
    const struct header *header;
    const struct written *values;
    int64_t current;     /* the entry that is being placed or written */
    int64_t data_bytes;  /* of the entries placed so far */
    uint64_t text_bytes; /* of the header's JSON */
    char *piece;
    size_t buffered; /* of that JSON, in the piece */
    struct merging merging;
    XXH64_state_t sum;
    struct replacement *file; /* NULL while the bytes are only summed */
};

/* Wide elements go first, which aligns every tensor for readers that map the file. */
static void visit_in_file_order(struct output *output, void (*visitor)(struct output *)) {
    const struct header *header = output->header;
    for (int64_t width = WIDEST_ELEMENT; width > 0; width /= 2)
        for (output->current = 0; output->current < header->entry_count; output->current++)
            if (header->entries[output->current].type->bytes == width && is_healthy(header->ctx))
                visitor(output);
}

static void place_entry(struct output *output) {
    struct entry *entry = &output->header->entries[output->current];
    int64_t bytes = entry_bytes(entry);
    entry->begin = output->data_bytes;
    if (bytes < 0 || __builtin_add_overflow(entry->begin, bytes, &entry->end))
        fail_at(output->header->ctx, output->header->path, NEAP_ERROR_OVERFLOW,
                "the file's size overflows 64 bits at %s", entry->name);
    output->data_bytes = entry->end;
}

static bool emit(struct output *output, const void *bytes, size_t count) {
    XXH64_update(&output->sum, bytes, count);
    return !output->file || replacement_write(output->file, bytes, count);
}

static void emit_piece(neap_tensor piece, int64_t first, void *user) {
    struct output *output = user;
    const struct entry *entry = &output->header->entries[output->current];
    const struct written *value = &output->values[output->current];
    neap_dtype dtype = entry->type->dtype;
    int64_t count = neap_count(piece);
    if (neap_to_array(piece, dtype, output->piece, count) != NEAP_OK)
        return;
    if (value->merges)
        merging_apply(&output->merging, dtype, output->piece, first, count);
    int64_t bad = value->must_be_finite ? find_not_finite(output->piece, dtype, count, dtype) : -1;
    char *narrow = output->piece + PIECE_BYTES / 2;
    if (entry->type->format)
        encode_elements(entry->type->format, narrow, (const float *)(void *)output->piece, count);
    if (bad >= 0)
        fail_at(piece.ctx, output->header->path, NEAP_ERROR_NOT_FINITE,
                "was not written, since element %" PRId64 " of %s is not finite", first + bad,
                entry->name);
    else
        emit(output, entry->type->format ? narrow : output->piece,
             (size_t)(count * entry->type->bytes));
}

static void emit_entry(struct output *output) {
    const struct written *value = &output->values[output->current];
    if (!value->merges || merging_begin(&output->merging, value->merges, value->is_turned))
        visit_pieces(value->tensor, emit_piece, output);
    merging_free(&output->merging);
}

static bool emit_buffered(struct output *output) {
    size_t count = output->buffered;
    output->buffered = 0;
    return emit(output, output->piece, count);
}

static bool emit_text(const void *text, size_t length, void *user) {
    struct output *output = user;
    if (output->buffered + length > PIECE_BYTES)
        return emit_buffered(output) && emit(output, text, length);
    memcpy(output->piece + output->buffered, text, length);
    output->buffered += length;
    return true;
}

/* Spaces after the JSON align the data. */
static uint64_t padded_length(const struct output *output) {
    return output->text_bytes + -output->text_bytes % WIDEST_ELEMENT;
}

static struct checksum_digits emit_file(struct output *output, struct replacement *file) {
    uint64_t padded = padded_length(output);
    output->file = file;
    XXH64_reset(&output->sum, 0);
    if (emit(output, &padded, LENGTH_BYTES) && encode_header(output->header, emit_text, output) &&
        emit_text("        ", padded - output->text_bytes, output) && emit_buffered(output))
        visit_in_file_order(output, emit_entry);
    return checksum_digits(XXH64_digest(&output->sum));
}

/* The checksum is filled in last. A pipe cannot go back for that, and so takes two passes. */
static void write_file(struct output *output, enum link_rule rule) {
    const struct header *header = output->header;
    struct replacement file;
    if (!replacement_begin(&file, header->ctx, header->path, rule))
        return;
    bool is_direct = replacement_is_direct(&file);
    struct checksum_digits digits = emit_file(output, is_direct ? NULL : &file);
    memcpy(header->notes[CHECKSUM_NOTE].value, digits.text, CHECKSUM_DIGITS);
    if (is_healthy(header->ctx) && is_direct)
        emit_file(output, &file);
    else if (is_healthy(header->ctx))
        replacement_overwrite(&file, CHECKSUM_OFFSET, digits.text, CHECKSUM_DIGITS);
    replacement_finish(&file);
    output->file = NULL;
}

static bool measure_text(const void *text, size_t length, void *output) {
    ((struct output *)output)->text_bytes += length;
    return true;
}

/* Places the tensors and measures the header. */
static bool lay_out(struct output *output) {
    const struct header *header = output->header;
    visit_in_file_order(output, place_entry);
    if (!is_healthy(header->ctx) || !header_check_repeats(header) ||
        !encode_header(header, measure_text, output))
        return false;
    return padded_length(output) <= MAX_HEADER_BYTES ||
           FAIL_ARGUMENT(header, "would need a header of %" PRIu64 " bytes, and the limit is %d",
                         padded_length(output), MAX_HEADER_BYTES);
}

static neap_status writer_free(struct writer *writer) {
    free(writer->values);
    header_free(&writer->header);
    return neap_error(writer->header.ctx);
}

neap_status writer_finish(struct writer *writer, enum link_rule rule) {
    struct output output = {.header = &writer->header, .values = writer->values};
    output.piece = lay_out(&output) ? host_allocate(writer->header.ctx, PIECE_BYTES, 1) : NULL;
    if (output.piece)
        write_file(&output, rule);
    free(output.piece);
    return writer_free(writer);
}

neap_status writer_check(struct writer *writer, enum link_rule rule) {
    struct output output = {.header = &writer->header, .values = writer->values};
    if (lay_out(&output))
        replacement_check(writer->header.ctx, writer->header.path, rule,
                          LENGTH_BYTES + (int64_t)padded_length(&output) + output.data_bytes);
    return writer_free(writer);
}
