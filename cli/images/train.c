/* neap train images: deals labelled images to the RevNet, and hands it to the training loop. */
#include "training/train.h"
#include "command.h"
#include "images/images.h"
#include "output/output.h"
#include "planning/plan.h"
#include "training/checkpoint.h"
#include "training/checks.h"

#include <inttypes.h>

struct part {
    struct labelled_images images;
    neap_batcher *batches;
};

struct images_run {
    neap_layer *model;
    struct part training, validation;
};

enum { PIXELS, LABELS };

static void fetch(const struct part *part, neap_tensor batch[MOST_BATCH_TENSORS]) {
    neap_shape image = NEAP_SHAPE(1, part->images.height, part->images.width);
    batch[PIXELS] = neap_batch(part->batches, NEAP_U8, image, part->images.pixels);
    batch[LABELS] = neap_batch(part->batches, NEAP_U8, NEAP_SCALAR, part->images.labels);
}

static neap_tensor predict(neap_layer *model, neap_tensor pixels) {
    neap_scope scope = neap_scope_open(neap_layer_context(model));
    neap_tensor x = neap_cast(pixels, NEAP_F32);
    return neap_call(model, neap_scope_return(scope, neap_div(x, neap_scalar_like(x, UINT8_MAX))));
}

static void fetch_training(void *user, neap_tensor batch[MOST_BATCH_TENSORS]) {
    fetch(&((const struct images_run *)user)->training, batch);
}

static neap_tensor training_loss(const neap_tensor *batch, void *user) {
    const struct images_run *run = user;
    return neap_cross_entropy(predict(run->model, batch[PIXELS]), batch[LABELS]);
}

static struct score validation_score(void *user) {
    const struct images_run *run = user;
    neap_tensor batch[MOST_BATCH_TENSORS];
    fetch(&run->validation, batch);
    return score_classes(predict(run->model, batch[PIXELS]), batch[LABELS]);
}

static int hold_out(const struct settings *settings, struct images_run *run) {
    struct labelled_images *training = &run->training.images, *held = &run->validation.images;
    int64_t kept = (int64_t)((double)training->count * (1 - settings->val_fraction));
    if (kept == 0 || kept == training->count)
        return failure("%s: has %" PRId64 " images, of which --val-fraction %g leaves none to %s",
                       training->images_path, training->count, settings->val_fraction,
                       kept == 0 ? "train on" : "score");
    *held = *training;
    held->count -= kept;
    held->pixels += kept * training->height * training->width;
    held->labels += kept;
    training->count = kept;
    return 0;
}

static int read_test_images(neap_ctx *ctx, const struct settings *settings,
                            struct images_run *run) {
    const struct labelled_images *training = &run->training.images, *test = &run->validation.images;
    if (read_labelled_images(ctx, settings->data, "t10k", &run->validation.images) != 0)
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
    add_to_fingerprint(settings, images->pixels,
                       (size_t)(images->count * images->height * images->width));
    add_to_fingerprint(settings, images->labels, (size_t)images->count);
    return check_fingerprint(settings);
}

static int read_parts(neap_ctx *ctx, struct settings *settings, struct images_run *run) {
    int status = read_training_images(ctx, settings, &run->training.images);
    if (status == 0 && !is_given(settings, &settings->val_fraction))
        status = read_test_images(ctx, settings, run);
    else if (status == 0 && settings->val_fraction > 0)
        status = hold_out(settings, run);
    const char *paths[] = {run->training.images.images_path, run->training.images.labels_path,
                           run->validation.images.images_path, run->validation.images.labels_path};
    for (int i = 0; status == 0 && i < COUNT_OF(paths); i++)
        status = check_data_is_spared(settings, paths[i]);
    return status;
}

static int build(neap_ctx *ctx, const struct settings *settings, void *data,
                 struct workload *workload) {
    static const neap_metadata metadata = {"model", "images"};
    struct images_run *run = data;
    const struct labelled_images *images = &run->training.images;
    run->model = revnet_build(ctx, settings);
    *workload = (struct workload){.ctx = ctx,
                                  .root = run->model,
                                  .unit = "images",
                                  .units_per_example = 1,
                                  .metadata = &metadata,
                                  .metadata_count = 1,
                                  .fetch = fetch_training,
                                  .loss = training_loss,
                                  .score = validation_score,
                                  .user = run};
    deal_examples(workload, settings, images->count, run->validation.images.count);
    run->training.batches = workload->training;
    run->validation.batches = workload->validation;
    (void)snprintf(workload->description, sizeof workload->description,
                   "RevNet of depth %" PRId64 ", on %" PRId64 " images of %" PRId64 " by %" PRId64,
                   settings->depth, images->count, images->height, images->width);
    return 0;
}

/* For a plan, which reads none of them: as many as MNIST has, of its size. */
static void imagine_images(const struct settings *settings, struct images_run *run) {
    static const uint8_t unread;
    struct labelled_images images = {
        .pixels = &unread, .labels = &unread, .count = 60000, .height = 28, .width = 28};
    run->training.images = images;
    images.count = 10000;
    if (!is_given(settings, &settings->val_fraction) || settings->val_fraction > 0)
        run->validation.images = images;
}

static int run_train_images(neap_ctx *ctx, struct settings *settings) {
    struct images_run run = {0};
    int status = check_training(ctx, settings);
    if (status == 0)
        status = revnet_settle_depth(ctx, settings->init, settings);
    if (!settings->data)
        imagine_images(settings, &run);
    else if (status == 0)
        status = read_parts(ctx, settings, &run);
    return status == 0 ? train(ctx, settings, build, &run) : status;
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
