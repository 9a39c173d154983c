/* neap train flow, and what neap sample and neap evaluate do with its model. */
#include "images/flow.h"

#include "evaluate.h"
#include "images/data.h"
#include "output/output.h"
#include "paths.h"
#include "planning/plan.h"
#include "training/checks.h"
#include "training/outputs.h"
#include "training/sizes.h"
#include "training/train.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { USUAL_BATCH = 100 };

static struct workload build(neap_ctx *ctx, const struct settings *settings, void *user) {
    const struct picture_data *data = user;
    neap_layer *flow = neap_glow(neap_root(ctx), "flow", .depth = settings->depth,
                                 .hidden = settings->hidden, .channels = data->training->channels,
                                 .height = data->training->height, .width = data->training->width,
                                 .chunk_rows = settings->chunk_rows, .dropout = settings->dropout);
    char text[DESCRIPTION_BYTES / 2];
    (void)snprintf(text, sizeof text, "Glow of depth %" PRId64 ", hidden %" PRId64, settings->depth,
                   settings->hidden);
    return picture_workload(flow, neap_flow_task_with, data, settings, text);
}

static int read_sizes(neap_ctx *ctx, const char *path, neap_glow_options *sizes) {
    neap_glow_defaults(sizes, sizeof *sizes);
    return neap_read_glow_options(ctx, path, sizes) ? failure("%s", neap_message(ctx)) : 0;
}

static int adopt_sizes(neap_ctx *ctx, struct settings *settings, neap_pictures_options *options) {
    neap_glow_options sizes;
    const char *path = settings->init;
    if (read_sizes(ctx, path, &sizes) ||
        adopt_size(settings, &settings->depth, sizes.depth, path, "depth", "its steps.*") ||
        adopt_size(settings, &settings->hidden, sizes.hidden, path, "hidden", "its first coupling"))
        return STATUS_FAILURE;
    options->channels = sizes.channels;
    return 0;
}

static int run_train_flow(neap_ctx *ctx, struct settings *settings) {
    struct picture_data data = {0};
    neap_pictures_options options;
    int status = check_training(ctx, settings);
    if (status == 0)
        status = read_picture_options(ctx, settings->init, settings, &options);
    if (status == 0 && settings->init)
        status = adopt_sizes(ctx, settings, &options);
    if (status != 0)
        return status;
    options.unlabelled = true;
    status = read_picture_data(ctx, settings, options, &data);
    if (status == 0 && (data.training->height | data.training->width) % 2 != 0)
        return misuse("a flow wants pictures with even sides, not %" PRId64 " by %" PRId64
                      ": give an even --size",
                      data.training->height, data.training->width);
    return status == 0 ? train(ctx, settings, build, &data) : status;
}

static neap_layer *load_flow(neap_ctx *ctx, const char *path, neap_glow_options *sizes) {
    neap_glow_defaults(sizes, sizeof *sizes);
    neap_read_glow_options(ctx, path, sizes);
    neap_layer *flow = neap_glow_with(neap_root(ctx), "flow", sizes);
    neap_load(flow, path);
    return flow;
}

int evaluate_flow(neap_ctx *ctx, struct settings *settings) {
    neap_glow_options sizes;
    neap_layer *flow = load_flow(ctx, settings->model, &sizes);
    const neap_pictures *pictures = neap_open_pictures(
        ctx, settings->data, .channels = sizes.channels, .height = sizes.height,
        .width = sizes.width, .validation = true, .unlabelled = true, .unchecked = true);
    return print_evaluation(ctx,
                            neap_flow_task(flow, pictures,
                                           .held_out = pictures ? pictures->count : 0,
                                           .batch = batch_or(settings, USUAL_BATCH)),
                            settings);
}

bool holds_flow(const char *path) {
    neap_ctx *ctx = neap_open(.device = "reference", .dry = true); /* to read only the header */
    bool is_flow = neap_file_find(neap_file_open(ctx, path), "steps.0.norm.bias", NULL);
    neap_close(ctx);
    return is_flow;
}

/* From [count, channels, height, width] to one picture that is about square. */
static neap_tensor tile(neap_tensor pictures) {
    neap_shape shape = neap_shape_of(pictures);
    int64_t count = shape.dims[0], channels = shape.dims[1];
    int64_t columns = (int64_t)ceil(sqrt((double)count)), rows = (count + columns - 1) / columns;
    neap_tensor grid =
        neap_reshape(neap_pad(pictures, 0, 0, rows * columns - count),
                     NEAP_SHAPE(rows, columns, channels, shape.dims[2], shape.dims[3]));
    return neap_reshape(neap_permute(grid, NEAP_AXES(2, 0, 3, 1, 4)),
                        NEAP_SHAPE(channels, rows * shape.dims[2], columns * shape.dims[3]));
}

int sample_flow(neap_ctx *ctx, struct settings *settings) {
    const char *path = settings->out ? settings->out : "samples.png";
    if (settings->prompt)
        return misuse("--prompt is for a language model, and %s is a flow", settings->model);
    if (is_same_file(path, settings->model))
        return misuse("--out would overwrite %s, which is the --model", path);
    if (check_replaceable(settings, "out", path) != 0)
        return STATUS_FAILURE;
    neap_glow_options sizes;
    neap_layer *flow = load_flow(ctx, settings->model, &sizes);
    neap_tensor pictures = neap_sample_flow(
        flow, NEAP_SHAPE(settings->count, sizes.channels, sizes.height, sizes.width),
        settings->temperature, neap_make_key(settings->seed));
    if (neap_error(ctx) || neap_write_png(tile(pictures), path) != NEAP_OK)
        return failure("%s", neap_message(ctx));
    printf("%s", settings->json ? "{\"path\": " : "saved ");
    (settings->json ? neap_print_json_string : neap_print_text)(stdout, path, strlen(path));
    if (settings->json)
        printf(", \"count\": %" PRId64 "}", settings->count);
    putchar('\n');
    return 0;
}

static const struct preset presets[] = {
    {"depth", "8"}, {"hidden", "64"},  {"batch", "100"},       {"epochs", "8"},
    {"lr", "5e-3"}, {"warmup", "100"}, {"schedule", "cosine"}, {NULL, NULL},
};

const struct command train_flow_command = {
    .verb = "train",
    .model = "flow",
    .summary = "train a Glow, which then draws pictures like yours",
    .description = "Trains a Glow, with --depth steps of flow in each level, on the pictures that "
                   "neap train images takes. They need no classes. The loss is in bits per "
                   "dimension.",
    .examples = "  neap train flow --data fashion-mnist --save glow.safetensors\n"
                "  neap sample --model glow.safetensors --out samples.png\n",
    .presets = presets,
    .audience = FOR_TRAIN | FOR_PICTURES | FOR_FLOW,
    .run = run_train_flow,
};

const struct command plan_flow_command = {
    .verb = "plan",
    .model = "flow",
    .summary = "the same for a Glow",
    .description = PLAN_DESCRIPTION "Without --data, the pictures are grey, and 28 by 28.",
    .examples = "  neap plan flow --depth 32 --size 64 --budget 1GiB\n",
    .presets = presets,
    .audience = FOR_TRAIN | FOR_PICTURES | FOR_FLOW,
    .needs_no_data = true,
    .run = run_train_flow,
};
