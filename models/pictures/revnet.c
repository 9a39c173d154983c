/* Builds the RevNet: three stages of couplings, each with twice the channels and half the sides of
 * the one before. Layers are named by their positions in a PyTorch Sequential, where each ReLU has
 * one. */
#include "models/model.h"

#include "runtime/options.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <string.h>

DEFINE_OPTIONS(revnet, NEAP_REVNET_OPTIONS)

enum { STAGES = 3, FIRST_CHANNELS = 32, LAST_CHANNELS = FIRST_CHANNELS << (STAGES - 1), SIDE = 3 };

static void add_branch(neap_layer *coupling, const char *name, int64_t channels, double dropout) {
    neap_layer *branch = neap_sequential(coupling, name);
    for (int i = 0; i < 2; i++) {
        neap_batch_norm(branch, i == 0 ? "0" : "3", channels, .relu = true);
        neap_convolution(branch, i == 0 ? "2" : "5", channels, channels, NEAP_SHAPE(SIDE, SIDE),
                         .padding = NEAP_SHAPE(1), .bias = false);
    }
    if (dropout != 0)
        neap_dropout(branch, "6", dropout);
}

neap_layer *neap_revnet_with(neap_layer *parent, const char *name,
                             const neap_revnet_options *given) {
    neap_ctx *ctx = layer_healthy_context(parent);
    neap_revnet_options options;
    if (!ctx || !read_revnet_options(ctx, given, &options) ||
        !model_check_size(ctx, "a RevNet", ".depth", options.depth, 1, NEAP_MAX_DEPTH) ||
        !model_check_size(ctx, "a RevNet", ".channels", options.channels, 1, NEAP_MAX_CHANNELS) ||
        !model_check_size(ctx, "a RevNet", ".classes", options.classes, 1, NEAP_MAX_CLASSES))
        return NULL;
    int earlier = parent->child_count;
    neap_layer *net = neap_series(parent, name, .chunk_rows = options.chunk_rows);
    neap_convolution(net, NULL, options.channels, FIRST_CHANNELS, NEAP_SHAPE(SIDE, SIDE),
                     .padding = NEAP_SHAPE(1));
    for (int64_t channels = FIRST_CHANNELS; channels <= LAST_CHANNELS; channels *= 2) {
        for (int64_t i = 0; i < options.depth && is_healthy(ctx); i++) {
            neap_layer *coupling = neap_coupling(net, NULL, .split_axis = 1);
            add_branch(coupling, "f", channels / 2, options.dropout);
            add_branch(coupling, "g", channels / 2, options.dropout);
        }
        if (channels < LAST_CHANNELS) {
            neap_average_pool(net, NULL, NEAP_SHAPE(2, 2));
            neap_convolution(net, NULL, channels, 2 * channels, NEAP_SHAPE(1, 1));
        }
    }
    neap_batch_norm(net, NULL, LAST_CHANNELS);
    neap_activation(net, NULL, neap_relu);
    neap_global_average_pool(net, NULL);
    neap_flatten(net, NULL);
    neap_linear(net, NULL, LAST_CHANNELS, options.classes);
    return model_finish(parent, earlier) ? net : NULL;
}

static int64_t count_couplings(const neap_file *file) {
    neap_file_entry entry = {.size = sizeof entry};
    int64_t count = 0;
    for (int64_t i = 0; neap_file_list(file, i, &entry); i++)
        count += fnmatch("*.f.0.weight", entry.name, 0) == 0;
    return count;
}

static bool read_depth(const struct saved_model *saved, int64_t *depth) {
    int64_t couplings = count_couplings(saved->file);
    *depth = (couplings + STAGES - 1) / STAGES;
    return (*depth >= 1 && *depth <= NEAP_MAX_DEPTH) ||
           FAIL_FILE(saved,
                     "has %" PRId64 " couplings (by its *.f.0.weight), so it is no images model",
                     couplings);
}

/* From the first convolution and the one linear layer. Loading names those that are missing. */
static void read_ends(const neap_file *file, neap_revnet_options *sizes) {
    neap_file_entry entry = {.size = sizeof entry};
    for (int64_t i = 0; neap_file_list(file, i, &entry); i++) {
        if (strcmp(entry.name, "0.weight") == 0 && entry.shape.rank == 4)
            sizes->channels = entry.shape.dims[1];
        if (fnmatch("+([0-9]).weight", entry.name, FNM_EXTMATCH) == 0 && entry.shape.rank == 2)
            sizes->classes = entry.shape.dims[0];
    }
}

neap_status neap_read_revnet_options(neap_ctx *ctx, const char *path,
                                     neap_revnet_options *options) {
    neap_revnet_options sizes = *NEAP_REVNET_OPTIONS();
    struct saved_model saved = {ctx, path, "a RevNet", NULL};
    if (saved_open(&saved, "neap_revnet_options", &sizes, options) &&
        read_depth(&saved, &sizes.depth)) {
        read_ends(saved.file, &sizes);
        options_export(options, options->size, &sizes);
    }
    return saved_close(&saved);
}
