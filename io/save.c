/* Saves a layer's tree, or a list of tensors, as a safetensors file. */
#include "neap/files.h"

#include "io/json.h"
#include "io/pieces.h"
#include "io/replacement.h"
#include "layers/layer.h"
#include "layers/pattern.h"
#include "tensor/options.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { WIDEST_ELEMENT = 8 };

struct value {
    neap_tensor tensor;
    bool must_be_finite;
};

struct save {
    struct header header;
    const char *only;
    struct value *values; /* one for each entry */
    struct replacement file;
    int64_t current;    /* the entry that is being placed or written */
    int64_t data_bytes; /* of the entries placed so far */
    void *piece;
};

DEFINE_OPTIONS(save, NEAP_SAVE_OPTIONS)

#define FAIL_ARGUMENT(header, ...) \
    fail_at((header)->ctx, (header)->path, NEAP_ERROR_ARGUMENT, __VA_ARGS__)

static bool add_number(struct header *header, const char *prefix, const char *key, int number) {
    char text[16];
    (void)snprintf(text, sizeof text, "%d", number);
    return header_add_note(header, prefix, key, text);
}

static bool add_users_note(struct header *header, neap_metadata item) {
    if (!item.key || !item.value)
        return FAIL_ARGUMENT(header, "metadata cannot have NULL for its %s",
                             item.key ? "value" : "key");
    if (strncmp(item.key, OWN_KEY_PREFIX, strlen(OWN_KEY_PREFIX)) == 0)
        return FAIL_ARGUMENT(header, "the metadata key %s is the library's own", item.key);
    return header_add_note(header, "", item.key, item.value);
}

/* Checks the call, and starts the header with its metadata. */
static bool begin_header(struct save *save, const neap_save_options *given) {
    struct header *header = &save->header;
    neap_save_options options;
    if (!can_use_path(header->ctx, header->path) ||
        !read_save_options(header->ctx, given, &options))
        return false;
    if (is_dry(header->ctx))
        return FAIL_ARGUMENT(header, "was not written, since a dry run has no values to save");
    if (options.metadata_count < 0 || (options.metadata_count > 0) != (options.metadata != NULL))
        return FAIL_ARGUMENT(header, ".metadata is %s, but .metadata_count is %" PRId64,
                             options.metadata ? "given" : "NULL", options.metadata_count);
    save->only = options.only;
    /* Hugging Face's loaders look for "format", which says whose layouts the weights have. */
    bool added = header_add_note(header, "", "format", "pt") &&
                 add_number(header, "", VERSION_KEY, FORMAT_VERSION);
    for (int64_t i = 0; i < options.metadata_count && added; i++)
        added = add_users_note(header, options.metadata[i]);
    return added;
}

static void add_setting(const char *name, struct setting *setting, void *user) {
    struct save *save = user;
    add_number(&save->header, SETTING_KEY_PREFIX, name, setting->value);
}

static void add_tensor(const char *name, neap_tensor tensor, bool is_parameter, void *user) {
    struct save *save = user;
    struct header *header = &save->header;
    if (!name) {
        FAIL_ARGUMENT(header, "tensor %" PRId64 " has NULL for its name", header->entry_count);
    } else if (tensor.ctx != header->ctx || !neap_is_live(tensor)) {
        fail_at(header->ctx, header->path, NEAP_ERROR_HANDLE,
                "%s is not a live tensor of this context", name);
    } else if (is_torn(resolve(tensor, "save")->buffer)) {
        FAIL_ARGUMENT(header,
                      "was not written, since a step that failed is partly applied: it changed %s",
                      name);
    }
    if (!is_healthy(header->ctx) || (save->only && !pattern_matches(save->only, name)))
        return;
    struct value *values =
        host_grow(header->ctx, save->values, (size_t)header->entry_count, sizeof *values);
    if (!values)
        return;
    save->values = values;
    values[header->entry_count] = (struct value){tensor, is_parameter};
    header_add_entry(header, name,
                     (struct entry){.type = stored_type_of(neap_dtype_of(tensor)),
                                    .shape = neap_shape_of(tensor)});
}

/* Wide elements go first, which aligns every tensor for readers that map the file. */
static void visit_in_file_order(struct save *save, void (*visitor)(struct save *)) {
    const struct header *header = &save->header;
    for (int64_t width = WIDEST_ELEMENT; width > 0; width /= 2)
        for (save->current = 0; save->current < header->entry_count; save->current++)
            if (header->entries[save->current].type->bytes == width && is_healthy(header->ctx))
                visitor(save);
}

static void place_entry(struct save *save) {
    struct entry *entry = &save->header.entries[save->current];
    int64_t bytes = entry_bytes(entry);
    entry->begin = save->data_bytes;
    if (bytes < 0 || __builtin_add_overflow(entry->begin, bytes, &entry->end))
        fail_at(save->header.ctx, save->header.path, NEAP_ERROR_OVERFLOW,
                "the file's size overflows 64 bits at %s", entry->name);
    save->data_bytes = entry->end;
}

static void write_piece(neap_tensor piece, int64_t first, void *user) {
    struct save *save = user;
    const struct entry *entry = &save->header.entries[save->current];
    neap_dtype dtype = entry->type->dtype;
    int64_t count = neap_count(piece);
    if (neap_to_array(piece, dtype, save->piece, count) != NEAP_OK)
        return;
    int64_t bad = save->values[save->current].must_be_finite
                      ? find_not_finite(save->piece, dtype, count, dtype)
                      : -1;
    if (bad >= 0)
        fail_at(piece.ctx, save->header.path, NEAP_ERROR_NOT_FINITE,
                "was not written, since element %" PRId64 " of %s is not finite", first + bad,
                entry->name);
    else
        replacement_write(&save->file, save->piece, (size_t)(count * entry->type->bytes));
}

static void write_entry(struct save *save) {
    visit_pieces(save->values[save->current].tensor, write_piece, save);
}

/* Spaces after the JSON align the data. */
static void write_file(struct save *save, const char *text) {
    const struct header *header = &save->header;
    size_t length = strlen(text), padding = -length % WIDEST_ELEMENT;
    uint64_t padded = length + padding;
    if (padded > MAX_HEADER_BYTES) {
        FAIL_ARGUMENT(header, "would need a header of %" PRIu64 " bytes, and the limit is %d",
                      padded, MAX_HEADER_BYTES);
        return;
    }
    if (!replacement_begin(&save->file, header->ctx, header->path))
        return;
    if (replacement_write(&save->file, &padded, LENGTH_BYTES) &&
        replacement_write(&save->file, text, length) &&
        replacement_write(&save->file, "        ", padding))
        visit_in_file_order(save, write_entry);
    replacement_finish(&save->file);
}

static neap_status finish_save(struct save *save) {
    neap_ctx *ctx = save->header.ctx;
    if (save->only && save->header.entry_count == 0)
        FAIL_ARGUMENT(&save->header, "was not written, since no name matches the pattern '%s'",
                      save->only);
    visit_in_file_order(save, place_entry);
    char *text = is_healthy(ctx) ? encode_header(&save->header) : NULL;
    save->piece = text ? host_allocate(ctx, PIECE_BYTES, 1) : NULL;
    if (save->piece)
        write_file(save, text);
    free(text);
    free(save->piece);
    free(save->values);
    header_free(&save->header);
    return neap_error(ctx);
}

neap_status neap_save_with(neap_layer *layer, const char *path, const neap_save_options *options) {
    if (!layer)
        return NEAP_ERROR_ARGUMENT;
    struct save save = {.header = {.ctx = layer->ctx, .path = path}};
    if (begin_header(&save, options) && neap_synchronize(layer->ctx) == NEAP_OK) {
        layer_visit_settings(layer, add_setting, &save);
        neap_visit(layer, add_tensor, &save);
    }
    return finish_save(&save);
}

neap_status neap_save_tensors_with(neap_ctx *ctx, const char *path,
                                   const neap_named_tensor *tensors, int64_t count,
                                   const neap_save_options *options) {
    struct save save = {.header = {.ctx = ctx, .path = path}};
    if (begin_header(&save, options) && (count < 0 || (count > 0 && !tensors)))
        FAIL_ARGUMENT(&save.header, "cannot save %" PRId64 " tensors from %s", count,
                      tensors ? "an array" : "NULL");
    for (int64_t i = 0; tensors && i < count && is_healthy(ctx); i++)
        add_tensor(tensors[i].name, tensors[i].tensor, false, &save);
    return finish_save(&save);
}

neap_status neap_check_save_path(neap_ctx *ctx, const char *path) {
    if (can_use_path(ctx, path))
        replacement_rehearse(ctx, path);
    return neap_error(ctx);
}
