/* neap train images: reads labelled images, and builds the RevNet and its task. */
#include "training/train.h"
#include "command.h"
#include "images/classifier.h"
#include "images/data.h"
#include "output/output.h"
#include "planning/plan.h"
#include "training/checkpoint.h"
#include "training/checks.h"
#include "training/sizes.h"

#include <inttypes.h>
#include <stdlib.h>

struct images_data {
    struct picture_data pictures;
    int64_t classes;
};

static struct workload build(neap_ctx *ctx, const struct settings *settings, void *user) {
    const struct images_data *data = user;
    neap_layer *net =
        neap_revnet(neap_root(ctx), "net", .depth = settings->depth,
                    .chunk_rows = settings->chunk_rows, .dropout = settings->dropout,
                    .channels = data->pictures.training->channels, .classes = data->classes);
    char text[DESCRIPTION_BYTES / 2];
    (void)snprintf(text, sizeof text, "RevNet of depth %" PRId64 " for %" PRId64 " classes",
                   settings->depth, data->classes);
    return picture_workload(net, neap_pictures_task_with, &data->pictures, settings, text);
}

static int check_head(const struct settings *settings, int64_t saved, int64_t classes) {
    enum { LAYERS_BESIDE_COUPLINGS = 9, STAGES = 3 };
    if (saved == classes || settings->ignore_weights)
        return 0;
    return failure("%s: has %" PRId64 " classes, and %s has %" PRId64 "; --ignore-weights %" PRId64
                   " starts the last layer afresh",
                   settings->init, saved, settings->data, classes,
                   STAGES * settings->depth + LAYERS_BESIDE_COUPLINGS);
}

static int run_train_images(neap_ctx *ctx, struct settings *settings) {
    struct images_data data = {0};
    struct classifier saved = {.sizes.classes = NEAP_REVNET_CLASSES};
    int status = check_training(ctx, settings);
    if (status == 0)
        status = settings->init ? read_classifier(ctx, settings->init, settings, &saved)
                                : read_picture_options(ctx, NULL, settings, &saved.pictures);
    if (status == 0 && settings->init)
        status = adopt_size(settings, &settings->depth, saved.sizes.depth, settings->init, "depth",
                            "its *.f.0.weight");
    if (status == 0)
        status = read_picture_data(ctx, settings, saved.pictures, &data.pictures);
    if (status == 0)
        data.classes = settings->data ? data.pictures.training->class_count : saved.sizes.classes;
    if (status == 0 && settings->init)
        status = check_head(settings, saved.sizes.classes, data.classes);
    if (status == 0)
        status = train(ctx, settings, build, &data);
    free(saved.numbers);
    return status;
}

static const struct preset presets[] = {
    {"depth", "3"}, {"batch", "100"},       {"epochs", "2"},
    {"lr", "2e-3"}, {"schedule", "cosine"}, {NULL, NULL},
};

const struct command train_images_command = {
    .verb = "train",
    .model = "images",
    .summary = "train a RevNet on labelled pictures",
    .description =
        "Trains a RevNet, three stages of --depth couplings, to sort pictures into classes. "
        "The folder holds a subfolder of PNG and JPEG files for each class, or NPY or IDX files "
        "such as MNIST's. The model is scored on its val or test part, or else on a tenth that is "
        "held out.",
    .examples = "  neap train images --data pets --size 64 --flip --save pets.safetensors\n"
                "  neap train images --data fashion-mnist --save fashion.safetensors\n",
    .presets = presets,
    .audience = FOR_TRAIN | FOR_PICTURES,
    .run = run_train_images,
};

const struct command plan_images_command = {
    .verb = "plan",
    .model = "images",
    .summary = "the same for a RevNet",
    .description = PLAN_DESCRIPTION "Without --data, the images are grey, and 28 by 28.",
    .examples = "  neap plan images --data fashion-mnist --budget 100MiB\n",
    .presets = presets,
    .audience = FOR_TRAIN | FOR_PICTURES,
    .needs_no_data = true,
    .run = run_train_images,
};
