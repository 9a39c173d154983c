/* Between the command's options and a language model's. */
#include "lm/sizes.h"

#include "output/output.h"
#include "paths.h"
#include "training/fine_tuning.h"
#include "training/sizes.h"

#include <inttypes.h>

neap_lm_options lm_options(const struct settings *settings) {
    return (neap_lm_options){.size = sizeof(neap_lm_options),
                             .depth = settings->depth,
                             .width = settings->width,
                             .heads = settings->heads,
                             .context = settings->context,
                             .vocabulary =
                                 settings->vocabulary ? settings->vocabulary : BYTE_VALUES,
                             .chunk_rows = settings->chunk_rows,
                             .dropout = settings->dropout};
}

static int adopt_sizes(neap_ctx *ctx, const char *path, struct settings *settings) {
    neap_lm_options sizes = lm_options(settings);
    if (neap_read_lm_options(ctx, path, &sizes) != NEAP_OK)
        return failure("%s", neap_message(ctx));
    if (adopt_size(settings, &settings->width, sizes.width, path, "width",
                   "the shape of tokens.weight") ||
        adopt_size(settings, &settings->context, sizes.context, path, "context",
                   "the shape of positions.weight") ||
        adopt_size(settings, &settings->vocabulary, sizes.vocabulary, path, "vocabulary",
                   "the shape of tokens.weight") ||
        adopt_depth(settings, sizes.depth, path, "its blocks.*"))
        return STATUS_FAILURE;
    if (sizes.heads)
        return adopt_size(settings, &settings->heads, sizes.heads, path, "heads", "its metadata");
    if (is_given(settings, &settings->heads))
        return 0;
    return misuse("%s: does not record its attention heads, and no shape shows them: give --heads",
                  path);
}

int lm_settle_sizes(neap_ctx *ctx, const char *path, struct settings *settings) {
    int status = path ? adopt_sizes(ctx, path, settings) : 0;
    if (status == 0 && settings->width % settings->heads != 0)
        return misuse("--heads %" PRId64 " does not divide %s %" PRId64, settings->heads,
                      path ? "the file's width of" : "--width", settings->width);
    return status;
}

int pretrained_settle_sizes(const neap_pretrained *folder, struct settings *settings) {
    struct path config = path_in(settings->init, NEAP_CONFIG_NAME);
    const char *path = is_folder(settings->init) ? config.text : settings->init;
    if (adopt_size(settings, &settings->width, folder->width, path, "width", "its config") ||
        adopt_size(settings, &settings->heads, folder->heads, path, "heads", "its config") ||
        adopt_size(settings, &settings->vocabulary, folder->vocabulary, path, "vocabulary",
                   "its config") ||
        adopt_depth(settings, folder->depth, path, "its config"))
        return STATUS_FAILURE;
    if (!is_given(settings, &settings->context))
        settings->context = folder->context;
    if (settings->context > folder->context)
        return misuse("--context %" PRId64 " is more than the %" PRId64 " positions of %s",
                      settings->context, folder->context, path);
    return 0;
}
