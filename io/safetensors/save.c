/* Saves a layer's tree, or a list of tensors, as a safetensors file. */
#include "neap/files.h"

#include "io/replacement.h"
#include "io/safetensors/adapters.h"
#include "io/safetensors/settings.h"
#include "io/safetensors/writer.h"
#include "layers/tree/pattern.h"
#include "runtime/options.h"

#include <inttypes.h>

struct save {
    struct writer writer;
    neap_save_options options;
};

DEFINE_OPTIONS(save, NEAP_SAVE_OPTIONS)

static bool begin_save(struct save *save, neap_ctx *ctx, const char *path,
                       const neap_save_options *given) {
    return writer_begin(&save->writer, ctx, path) &&
           read_save_options(ctx, given, &save->options) &&
           writer_add_metadata(&save->writer, save->options.metadata, save->options.metadata_count);
}

static void add_tensor(const char *name, neap_tensor tensor, bool is_parameter, void *user) {
    struct save *save = user;
    const struct header *header = &save->writer.header;
    if (!name)
        FAIL_ARGUMENT(header, "tensor %" PRId64 " has NULL for its name", header->entry_count);
    else if (tensor.ctx != header->ctx || !neap_is_live(tensor))
        fail_at(header->ctx, header->path, NEAP_ERROR_HANDLE,
                "%s is not a live tensor of this context", name);
    else if (!save->options.only || pattern_matches(save->options.only, name))
        writer_add_tensor(&save->writer, name, (struct written){tensor, is_parameter, NULL, false});
}

static neap_status finish_save(struct save *save) {
    const struct header *header = &save->writer.header;
    if (save->options.only && header->entry_count == 0)
        FAIL_ARGUMENT(header, "was not written, since no name matches the pattern '%s'",
                      save->options.only);
    return writer_finish(&save->writer, save->options.replace_link ? REPLACE_LINK : FOLLOW_LINK);
}

neap_status neap_save_with(neap_layer *layer, const char *path, const neap_save_options *options) {
    if (!layer)
        return NEAP_ERROR_ARGUMENT;
    struct save save = {0};
    if (begin_save(&save, layer->ctx, path, options)) {
        settings_add(&save.writer.header, layer);
        adapter_scales_add(&save.writer.header, layer, save.options.only);
        neap_visit(layer, add_tensor, &save);
    }
    return finish_save(&save);
}

neap_status neap_save_tensors_with(neap_ctx *ctx, const char *path,
                                   const neap_named_tensor *tensors, int64_t count,
                                   const neap_save_options *options) {
    struct save save = {0};
    if (begin_save(&save, ctx, path, options) && (count < 0 || (count > 0 && !tensors)))
        FAIL_ARGUMENT(&save.writer.header, "cannot save %" PRId64 " tensors from %s", count,
                      tensors ? "an array" : "NULL");
    for (int64_t i = 0; tensors && i < count && is_healthy(ctx); i++)
        add_tensor(tensors[i].name, tensors[i].tensor, false, &save);
    return finish_save(&save);
}

neap_status neap_check_save_path(neap_ctx *ctx, const char *path) {
    if (can_use_path(ctx, path))
        replacement_check(ctx, path, FOLLOW_LINK, 0);
    return neap_error(ctx);
}

neap_status neap_save_bytes(neap_ctx *ctx, const char *path, const void *bytes, size_t count) {
    struct replacement file;
    if (!path || !*path || (!bytes && count > 0))
        fail(ctx, NEAP_ERROR_ARGUMENT, "neap_save_bytes wants a path and its bytes");
    else if (is_healthy(ctx) && replacement_begin(&file, ctx, path, REPLACE_LINK)) {
        replacement_write(&file, bytes, count);
        replacement_finish(&file);
    }
    return neap_error(ctx);
}
