/* Loads a layer's tree from a file. Every check runs before the first weight changes. */
#include "neap/files.h"

#include "io/pieces.h"
#include "io/safetensors/adapters.h"
#include "io/safetensors/reader.h"
#include "io/safetensors/settings.h"
#include "layers/tree/layer.h"
#include "layers/tree/pattern.h"
#include "runtime/options.h"

#include <inttypes.h>
#include <stdlib.h>

struct load {
    neap_ctx *ctx;
    const char *path;
    struct reader reader;
    struct changes changes;
    neap_load_options options;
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
    if (!reader_check_type(&load->reader, entry))
        return false;
    if (!can_convert(entry->type->dtype, dtype))
        return fail_at(load->ctx, load->path, NEAP_ERROR_DTYPE, "%s is %s, but the model wants %s",
                       entry->name, entry->type->name, stored_type_of(dtype)->name);
    return true;
}

/* The entry of that name, with or without the optional prefix, or NULL. */
static const struct entry *find_namesake(const struct load *load, const char *name) {
    const struct entry *entry = reader_find(&load->reader, name);
    const char *prefix = load->options.optional_prefix;
    if (entry || !prefix)
        return entry;
    if (strncmp(name, prefix, strlen(prefix)) == 0)
        return reader_find(&load->reader, name + strlen(prefix));
    size_t bytes = strlen(prefix) + strlen(name) + 1;
    char *longer = host_allocate(load->ctx, bytes, 1);
    if (longer)
        (void)snprintf(longer, bytes, "%s%s", prefix, name);
    entry = reader_find(&load->reader, longer);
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

static void claim_entry(const char *name, neap_tensor weight, bool is_parameter, void *user) {
    struct load *load = user;
    const struct entry *entry = find_namesake(load, name);
    if (entry) {
        load->is_claimed[entry - load->reader.header.entries] = true;
    } else if (!is_ignored(load, name)) {
        report(load, name, NEAP_MISSING);
        if (load->missing_count++ == 0)
            load->first_missing = host_duplicate(load->ctx, name);
    }
    if (entry && find_source(name, load) && check_form(load, entry, weight))
        changes_add_copy(&load->changes, resolve(weight, "load"), entry);
}

static void fail_names(const struct load *load, const char *verb, const char *first, int64_t count,
                       const char *cause) {
    char others[48] = "";
    if (count > 1)
        (void)snprintf(others, sizeof others, " and %" PRId64 " more", count - 1);
    FAIL_FILE(&load->reader.header, "%s %s%s, which the model %s", verb, first, others, cause);
}

static void check_names(const struct load *load) {
    const struct header *header = &load->reader.header;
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

/* State is not checked, since a mask may well hold infinities. */
static void check_values(const char *name, neap_tensor weight, bool is_parameter, void *user) {
    struct load *load = user;
    const struct entry *entry = is_parameter ? find_source(name, load) : NULL;
    int64_t total = entry ? neap_count(weight) : 0;
    neap_dtype dtype = neap_dtype_of(weight);
    for (int64_t first = 0; first < total && is_healthy(load->ctx); first += PIECE_ELEMENTS) {
        int64_t count = total - first < PIECE_ELEMENTS ? total - first : PIECE_ELEMENTS;
        if (!reader_fetch(&load->reader, entry, first, count))
            return;
        int64_t bad = find_not_finite(load->reader.piece, entry->type->dtype, count, dtype);
        if (bad >= 0)
            fail_at(load->ctx, load->path, NEAP_ERROR_NOT_FINITE,
                    "element %" PRId64 " of %s is not finite in %s", first + bad, name,
                    neap_dtype_name(dtype));
    }
}

static void check_file(struct load *load, neap_layer *layer) {
    neap_ctx *ctx = load->ctx;
    load->is_claimed = host_allocate(ctx, (size_t)load->reader.header.entry_count, sizeof(bool));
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

neap_status neap_load_with(neap_layer *layer, const char *path, const neap_load_options *options) {
    neap_ctx *ctx = neap_layer_context(layer);
    struct load load = {.ctx = ctx, .path = path, .changes = {.reader = &load.reader}};
    if (!layer)
        return NEAP_ERROR_ARGUMENT;
    if (!is_healthy(ctx) || !read_load_options(ctx, options, &load.options))
        return neap_error(ctx);
    if (reader_open(&load.reader, ctx, path))
        check_file(&load, layer);
    changes_finish(&load.changes);
    reader_close(&load.reader);
    free(load.is_claimed);
    free(load.first_missing);
    return neap_error(ctx);
}
