/* Loads a layer's tree from a file. Every check runs before the first weight changes. */
#include "neap/files.h"

#include "io/pieces.h"
#include "io/safetensors/adapters.h"
#include "io/safetensors/base.h"
#include "io/safetensors/reader.h"
#include "io/safetensors/settings.h"
#include "layers/tree/layer.h"
#include "layers/tree/pattern.h"
#include "runtime/options.h"
#include "tensor/storage/encode.h"

#include <inttypes.h>
#include <stdlib.h>

struct load {
    neap_ctx *ctx;
    const char *path;
    struct reader *reader;
    struct changes changes;
    neap_load_options options;
    bool is_base;
    bool *is_claimed; /* for each entry of the file: whether the layer has a weight of that name */
    char *first_missing;
    int64_t missing_count;
};

DEFINE_OPTIONS(load, NEAP_LOAD_OPTIONS)

static bool check_form(const struct load *load, const struct entry *entry, neap_tensor weight) {
    neap_shape shape = neap_shape_of(weight);
    neap_dtype dtype = neap_dtype_of(weight);
    if (!shape_equal(entry->shape, shape))
        return fail_at(load->ctx, load->path, NEAP_ERROR_SHAPE, "%s is %s, but the model wants %s",
                       entry->name, SHAPE_TEXT(entry->shape), SHAPE_TEXT(shape));
    if (!reader_check_type(load->reader, entry))
        return false;
    if (!can_convert(entry->type->dtype, dtype))
        return fail_at(load->ctx, load->path, NEAP_ERROR_DTYPE, "%s is %s, but the model wants %s",
                       entry->name, entry->type->name, stored_type_of(dtype)->name);
    return true;
}

/* The entry of that name, with or without the optional prefix, or NULL. */
static const struct entry *find_namesake(const struct load *load, const char *name) {
    const struct entry *entry = reader_find(load->reader, name);
    const char *prefix = load->options.optional_prefix;
    if (entry || !prefix)
        return entry;
    if (strncmp(name, prefix, strlen(prefix)) == 0)
        return reader_find(load->reader, name + strlen(prefix));
    size_t bytes = strlen(prefix) + strlen(name) + 1;
    char *longer = host_allocate(load->ctx, bytes, 1);
    if (longer)
        (void)snprintf(longer, bytes, "%s%s", prefix, name);
    entry = reader_find(load->reader, longer);
    free(longer);
    return entry;
}

static bool is_ignored(const struct load *load, const char *name) {
    return pattern_matches(load->options.ignore, name);
}

/* What a weight is loaded from, or NULL if it keeps its values. */
static const struct entry *find_source(const char *name, void *user) {
    const struct load *load = user;
    const struct entry *entry = is_ignored(load, name) ? NULL : find_namesake(load, name);
    return entry && !is_ignored(load, entry->name) ? entry : NULL;
}

static void report(const struct load *load, const char *name, neap_mismatch mismatch) {
    if (load->options.report && is_healthy(load->ctx))
        load->options.report(name, mismatch, load->options.user);
}

static void mark_as_base(const struct change *change) {
    struct buffer *buffer = ((struct tensor *)change->subject)->buffer;
    buffer->base_version = buffer->version;
}

static void claim_entry(const char *name, neap_tensor weight, bool is_parameter, void *user) {
    struct load *load = user;
    const struct entry *entry = find_namesake(load, name);
    if (entry) {
        load->is_claimed[entry - load->reader->header.entries] = true;
    } else if (!is_ignored(load, name)) {
        report(load, name, NEAP_MISSING);
        if (load->missing_count++ == 0)
            load->first_missing = host_duplicate(load->ctx, name);
    }
    if (!entry || !find_source(name, load) || !check_form(load, entry, weight))
        return;
    struct tensor *target = resolve(weight, "load");
    changes_add_copy(&load->changes, target, entry);
    if (load->is_base)
        changes_add(&load->changes, (struct change){.make = mark_as_base, .subject = target});
}

static void fail_names(const struct load *load, const char *verb, const char *first, int64_t count,
                       const char *cause) {
    char others[48] = "";
    if (count > 1)
        (void)snprintf(others, sizeof others, " and %" PRId64 " more", count - 1);
    FAIL_FILE(&load->reader->header, "%s %s%s, which the model %s", verb, first, others, cause);
}

static void check_names(const struct load *load) {
    const struct header *header = &load->reader->header;
    const char *first_extra = NULL;
    int64_t extra_count = 0;
    for (int64_t i = 0; i < header->entry_count; i++) {
        const char *name = header->entries[i].name;
        if (load->is_claimed[i] || is_own_name(name) || is_ignored(load, name))
            continue;
        report(load, name, NEAP_EXTRA);
        first_extra = extra_count++ == 0 ? name : first_extra;
    }
    if (load->first_missing && !load->options.allow_missing)
        fail_names(load, "lacks", load->first_missing, load->missing_count, "needs");
    if (first_extra && !load->options.allow_extra)
        fail_names(load, "holds", first_extra, extra_count, "has no place for");
}

/* The first element that would not be finite in the weight, or -1. Quantizing takes long, so a
 * weight that is yet to be is only held to what any block's scale can reach. */
static int64_t find_bad_element(struct reader *reader, const struct entry *entry, int64_t first,
                                int64_t count, neap_tensor weight) {
    neap_format own = neap_format_of(weight), stored = entry->type->format;
    neap_format checked = !own || own == stored ? stored
                          : is_quantized(own)   ? NEAP_FORMAT_F16
                                                : own;
    if (checked)
        return reader_fetch_in(reader, entry, first, count, checked)
                   ? find_bad_block(checked, reader->piece, count)
                   : -1;
    return reader_fetch(reader, entry, first, count)
               ? find_not_finite(reader->piece, entry->type->dtype, count, neap_dtype_of(weight))
               : -1;
}

/* State is not checked, since a mask may well hold infinities. */
static void check_values(const char *name, neap_tensor weight, bool is_parameter, void *user) {
    struct load *load = user;
    const struct entry *entry = is_parameter ? find_source(name, load) : NULL;
    int64_t total = entry ? neap_count(weight) : 0;
    for (int64_t first = 0; first < total && is_healthy(load->ctx); first += PIECE_ELEMENTS) {
        int64_t count = total - first < PIECE_ELEMENTS ? total - first : PIECE_ELEMENTS;
        int64_t bad = find_bad_element(load->reader, entry, first, count, weight);
        if (bad >= 0)
            fail_at(load->ctx, load->path, NEAP_ERROR_NOT_FINITE,
                    "element %" PRId64 " of %s is not finite in %s", first + bad, name,
                    neap_format_of(weight) ? neap_format_name(neap_format_of(weight))
                                           : neap_dtype_name(neap_dtype_of(weight)));
    }
}

static void check_file(struct load *load, neap_layer *layer) {
    neap_ctx *ctx = load->ctx;
    load->is_claimed = host_allocate(ctx, (size_t)load->reader->header.entry_count, sizeof(bool));
    if (!load->is_claimed)
        return;
    neap_visit(layer, claim_entry, load);
    check_names(load);
    settings_read(&load->changes, layer);
    adapter_scales_read(&load->changes, layer, find_source, load);
    if (is_healthy(ctx) && !lacks_values(ctx))
        neap_visit(layer, check_values, load);
    neap_synchronize(ctx);
}

bool load_from(neap_layer *layer, struct reader *reader, const neap_load_options *options,
               bool is_base) {
    struct load load = {.ctx = layer->ctx,
                        .path = reader->header.path,
                        .reader = reader,
                        .changes = {.reader = reader},
                        .is_base = is_base};
    if (read_load_options(load.ctx, options, &load.options))
        check_file(&load, layer);
    changes_finish(&load.changes);
    free(load.is_claimed);
    free(load.first_missing);
    return is_healthy(load.ctx);
}

neap_status neap_load_with(neap_layer *layer, const char *path, const neap_load_options *options) {
    if (!layer)
        return NEAP_ERROR_ARGUMENT;
    struct reader reader;
    if (reader_open(&reader, layer->ctx, path))
        load_from(layer, &reader, options, false);
    reader_close(&reader);
    return neap_error(layer->ctx);
}
