/* neap train images: reads labelled images, and builds the RevNet and its task. */
#include "training/train.h"
#include "command.h"
#include "images/data.h"
#include "output/output.h"
#include "planning/plan.h"
#include "training/checkpoint.h"
#include "training/checks.h"
#include "training/sizes.h"

#include <inttypes.h>

struct images_data {
    struct labelled_images training, test; /* the second has a count of 0 if it is not used */
    int64_t held_out;
};

static int settle_depth(neap_ctx *ctx, struct settings *settings) {
    neap_revnet_options sizes = {.size = sizeof sizes};
    if (neap_read_revnet_options(ctx, settings->init, &sizes) != NEAP_OK)
        return failure("%s", neap_message(ctx));
    return adopt_size(settings, &settings->depth, sizes.depth, settings->init, "depth",
                      "its *.f.0.weight");
}

static int hold_out(const struct settings *settings, struct images_data *data) {
    const struct labelled_images *training = &data->training;
    int64_t kept = (int64_t)((double)training->count * (1 - settings->val_fraction));
    if (kept == 0 || kept == training->count)
        return failure("%s: has %" PRId64 " images, of which --val-fraction %g leaves none to %s",
                       training->images_path, training->count, settings->val_fraction,
                       kept == 0 ? "train on" : "score");
    data->held_out = training->count - kept;
    return 0;
}

static int read_test_images(neap_ctx *ctx, const struct settings *settings,
                            struct images_data *data) {
    const struct labelled_images *training = &data->training, *test = &data->test;
    if (read_labelled_images(ctx, settings->data, "t10k", &data->test) != 0)
        return STATUS_FAILURE;
    if (test->height == training->height && test->width == training->width)
        return 0;
    return failure("%s: has images of %" PRId64 " by %" PRId64 ", but those of %s are %" PRId64
                   " by %" PRId64,
                   test->images_path, test->height, test->width, training->images_path,
                   training->height, training->width);
}

static int read_training_images(neap_ctx *ctx, struct settings *settings,
                                struct labelled_images *images) {
    if (read_labelled_images(ctx, settings->data, "train", images) != 0)
        return STATUS_FAILURE;
    add_to_fingerprint(settings, &images->width, sizeof images->width);
    add_to_fingerprint(settings, images->arrays.pixels->elements,
                       (size_t)(images->count * images->height * images->width));
    add_to_fingerprint(settings, images->arrays.labels->elements, (size_t)images->count);
    return check_fingerprint(settings);
}

static int read_parts(neap_ctx *ctx, struct settings *settings, struct images_data *data) {
    int status = read_training_images(ctx, settings, &data->training);
    if (status == 0 && !is_given(settings, &settings->val_fraction))
        status = read_test_images(ctx, settings, data);
    else if (status == 0 && settings->val_fraction > 0)
        status = hold_out(settings, data);
    const char *paths[] = {data->training.images_path, data->training.labels_path,
                           data->test.images_path, data->test.labels_path};
    for (int i = 0; status == 0 && i < COUNT_OF(paths); i++)
        status = check_data_is_spared(settings, paths[i]);
    return status;
}

static struct workload build(neap_ctx *ctx, const struct settings *settings, void *user) {
    const struct images_data *data = user;
    const struct labelled_images *images = &data->training;
    int64_t count = images->count - data->held_out;
    neap_layer *net = neap_revnet(neap_root(ctx), "net", .depth = settings->depth,
                                  .chunk_rows = settings->chunk_rows, .dropout = settings->dropout);
    struct workload workload = {
        .task = neap_images_task(net, &images->arrays, data->test.count ? &data->test.arrays : NULL,
                                 .batch = settings->batch, .held_out = data->held_out,
                                 .shuffle = !settings->no_shuffle),
        .unit = "images",
        .units_per_example = 1,
        .steps = steps_over_examples(settings, count)};
    (void)snprintf(workload.description, sizeof workload.description,
                   "RevNet of depth %" PRId64 ", on %" PRId64 " images of %" PRId64 " by %" PRId64,
                   settings->depth, count, images->height, images->width);
    return workload;
}

/* For a plan, which reads none of them: as many as MNIST has, of its size. */
static void imagine_images(const struct settings *settings, struct images_data *data) {
    enum { COUNT = 60000, TEST_COUNT = 10000, SIDE = 28 };
    static uint8_t unread;
    static const neap_array pixels = {NEAP_U8, {3, {COUNT, SIDE, SIDE}}, &unread},
                            labels = {NEAP_U8, {1, {COUNT}}, &unread},
                            test_pixels = {NEAP_U8, {3, {TEST_COUNT, SIDE, SIDE}}, &unread},
                            test_labels = {NEAP_U8, {1, {TEST_COUNT}}, &unread};
    data->training = (struct labelled_images){.arrays = {&pixels, &labels}, COUNT, SIDE, SIDE};
    if (!is_given(settings, &settings->val_fraction) || settings->val_fraction > 0)
        data->test = (struct labelled_images){
            .arrays = {&test_pixels, &test_labels}, TEST_COUNT, SIDE, SIDE};
}

static int run_train_images(neap_ctx *ctx, struct settings *settings) {
    struct images_data data = {0};
    int status = check_training(ctx, settings);
    if (status == 0 && settings->init)
        status = settle_depth(ctx, settings);
    if (!settings->data)
        imagine_images(settings, &data);
    else if (status == 0)
        status = read_parts(ctx, settings, &data);
    return status == 0 ? train(ctx, settings, build, &data) : status;
}

static const struct preset presets[] = {
    {"depth", "3"}, {"batch", "100"},       {"epochs", "2"},
    {"lr", "2e-3"}, {"schedule", "cosine"}, {NULL, NULL},
};

const struct command train_images_command = {
    .verb = "train",
    .model = "images",
    .summary = "train a RevNet on labelled images, such as Fashion-MNIST",
    .description =
        "Trains a RevNet, three stages of --depth couplings, to sort grey images into ten "
        "classes. The folder holds train-images-idx3-ubyte and train-labels-idx1-ubyte, "
        "plain or as .gz. The model is scored on the two t10k files beside them, unless "
        "you give --val-fraction.",
    .examples = "  neap train images --data fashion-mnist --save fashion.safetensors\n"
                "  neap train images --data fashion-mnist --init fashion.safetensors --steps 0\n",
    .presets = presets,
    .audience = FOR_TRAIN,
    .run = run_train_images,
};

const struct command plan_images_command = {
    .verb = "plan",
    .model = "images",
    .summary = "the same for a RevNet",
    .description = PLAN_DESCRIPTION "Without --data, the images are 28 by 28.",
    .examples = "  neap plan images --data fashion-mnist --budget 100MiB\n",
    .presets = presets,
    .audience = FOR_TRAIN,
    .needs_no_data = true,
    .run = run_train_images,
};
