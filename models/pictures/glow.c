/* Builds a Glow (Kingma and Dhariwal, 2018). Each level but the last gives half of its channels to
 * the output, and the rest to the next. */
#include "io/access.h"
#include "layers/tree/layer.h"
#include "models/model.h"
#include "neap/flows.h"
#include "neap/layers.h"
#include "neap/ops.h"
#include "neap/vision.h"
#include "runtime/options.h"

#include <fnmatch.h>
#include <inttypes.h>

DEFINE_OPTIONS(glow, NEAP_GLOW_OPTIONS)

enum { MOST_LEVELS = 3 };

/* With these, a step loses about 15 bits for each element. */
/* Its trunks are narrow, so the usual chunks would be over before the threads had started. */
enum { CHUNK_ROWS = 16384 };

#define LEAST_SCALE (1.0 / 64)
#define CLAMP 2

static void add_step(neap_layer *step, int64_t channels, const neap_glow_options *options) {
    neap_actnorm(step, "norm", channels, .least_factor = LEAST_SCALE);
    neap_invertible_convolution(step, "mix", channels, .least_factor = LEAST_SCALE);
    neap_layer *trunk = neap_sequential(
        neap_affine_coupling(step, "coupling", .split_axis = 1, .clamp = CLAMP), "f");
    neap_convolution(trunk, NULL, channels / 2, options->hidden, NEAP_SHAPE(3, 3),
                     .padding = NEAP_SHAPE(1));
    neap_activation(trunk, NULL, neap_relu);
    neap_convolution(trunk, NULL, options->hidden, options->hidden, NEAP_SHAPE(1, 1));
    neap_activation(trunk, NULL, neap_relu);
    if (options->dropout != 0)
        neap_dropout(trunk, "dropout", options->dropout);
    neap_convolution(trunk, "4", options->hidden, channels, NEAP_SHAPE(3, 3),
                     .padding = NEAP_SHAPE(1), .weight_init = NEAP_CONSTANT(0),
                     .bias_init = NEAP_CONSTANT(0));
}

static void add_level(neap_layer *level, int number, int64_t channels,
                      const neap_glow_options *options) {
    channels *= 4;
    neap_space_to_depth(level, "squeeze", 1, 2);
    neap_layer *steps = neap_series(level, "steps");
    for (int64_t i = 0; i < options->depth && layer_healthy_context(level); i++)
        add_step(neap_series(steps, NULL), channels, options);
    if (number == MOST_LEVELS || (options->height | options->width) >> number & 1)
        return;
    neap_reversible_split(level, "split", 1, NULL, 2);
    add_level(neap_skip(level, "next", 1), number + 1, channels / 2, options);
}

static bool check_options(neap_ctx *ctx, const neap_glow_options *options) {
    const char *model = "a Glow";
    return model_check_size(ctx, model, ".depth", options->depth, 1, NEAP_MAX_DEPTH) &&
           model_check_size(ctx, model, ".hidden", options->hidden, 1, NEAP_MAX_WIDTH) &&
           model_check_size(ctx, model, ".channels", options->channels, 1, NEAP_MAX_CHANNELS) &&
           ((options->height > 0 && options->width > 0 &&
             (options->height | options->width) % 2 == 0) ||
            fail(ctx, NEAP_ERROR_SHAPE, "a Glow wants even sides, got %" PRId64 " by %" PRId64,
                 options->height, options->width));
}

neap_layer *neap_glow_with(neap_layer *parent, const char *name, const neap_glow_options *given) {
    neap_ctx *ctx = layer_healthy_context(parent);
    neap_glow_options options;
    if (!ctx || !read_glow_options(ctx, given, &options) || !check_options(ctx, &options))
        return NULL;
    int earlier = parent->child_count;
    neap_layer *flow = neap_series(
        parent, name, .chunk_rows = options.chunk_rows ? options.chunk_rows : CHUNK_ROWS);
    add_level(flow, 1, options.channels, &options);
    return model_finish(parent, earlier) ? flow : NULL;
}

static bool read_sizes(const struct saved_model *saved, neap_glow_options *sizes) {
    neap_file_entry entry = {.size = sizeof entry};
    neap_pictures_options pictures = *NEAP_PICTURES_OPTIONS();
    sizes->depth = 0;
    for (int64_t i = 0; neap_file_list(saved->file, i, &entry); i++)
        sizes->depth += fnmatch("steps.*.norm.bias", entry.name, 0) == 0;
    if (!neap_file_find(saved->file, "steps.0.coupling.f.0.weight", &entry) ||
        entry.shape.rank != 4)
        return FAIL_FILE(saved, "lacks steps.0.coupling.f.0.weight, so it is no flow");
    sizes->hidden = entry.shape.dims[0];
    sizes->channels = entry.shape.dims[1] / 2;
    neap_read_pictures_options(saved->ctx, saved->path, &pictures);
    sizes->height = pictures.height ? pictures.height : sizes->height;
    sizes->width = pictures.width ? pictures.width : sizes->width;
    return is_healthy(saved->ctx);
}

neap_status neap_read_glow_options(neap_ctx *ctx, const char *path, neap_glow_options *options) {
    neap_glow_options sizes = *NEAP_GLOW_OPTIONS();
    struct saved_model saved = {ctx, path, "a Glow", NULL};
    if (saved_open(&saved, "neap_glow_options", &sizes, options) && read_sizes(&saved, &sizes))
        options_export(options, options->size, &sizes);
    return saved_close(&saved);
}
