/* Opens --data and whatever validates it. */
#include "images/data.h"

#include "output/output.h"
#include "paths.h"
#include "training/checkpoint.h"
#include "training/checks.h"

#include <inttypes.h>
#include <string.h>

#define USUAL_VAL_FRACTION 0.1

int read_picture_options(neap_ctx *ctx, const char *path, const struct settings *settings,
                         neap_pictures_options *options) {
    neap_pictures_defaults(options, sizeof *options);
    if (path && neap_read_pictures_options(ctx, path, options) != NEAP_OK)
        return failure("%s", neap_message(ctx));
    if (settings->size)
        options->height = options->width = settings->size;
    return 0;
}

int check_picture_size(const neap_pictures *pictures) {
    if (pictures->height >= NEAP_REVNET_LEAST_SIDE && pictures->width >= NEAP_REVNET_LEAST_SIDE)
        return 0;
    return failure("%s: has images of %" PRId64 " by %" PRId64
                   ", and the least is %d by %d: give --size",
                   pictures->path, pictures->height, pictures->width, NEAP_REVNET_LEAST_SIDE,
                   NEAP_REVNET_LEAST_SIDE);
}

static int open_part(neap_ctx *ctx, const char *path, const neap_pictures_options *options,
                     const struct settings *settings, const neap_pictures **pictures) {
    *pictures = neap_open_pictures_with(ctx, path, options);
    if (!*pictures)
        return failure("%s", neap_message(ctx));
    int status = check_data_is_spared(settings, (*pictures)->path);
    return status == 0 ? check_data_is_spared(settings, (*pictures)->labels_path) : status;
}

static int hold_out(double fraction, struct picture_data *data) {
    const neap_pictures *training = data->training;
    int64_t kept = (int64_t)((double)training->count * (1 - fraction));
    if (kept == 0 || (kept == training->count && fraction > 0))
        return failure("%s: has %" PRId64 " images, of which --val-fraction %g leaves none to %s",
                       training->path, training->count, fraction, kept == 0 ? "train on" : "score");
    data->held_out = training->count - kept;
    return 0;
}

static int choose_validation(neap_ctx *ctx, struct settings *settings,
                             neap_pictures_options options, struct picture_data *data) {
    const neap_pictures *training = data->training;
    options.channels = training->channels;
    options.height = training->height;
    options.width = training->width;
    options.classes = training->classes;
    options.class_count = training->class_count;
    options.new_classes = false;
    options.validation = true;
    if (settings->val_data)
        return open_part(ctx, settings->val_data, &options, settings, &data->validation);
    if (is_given(settings, &settings->val_fraction))
        return hold_out(settings->val_fraction, data);
    if (neap_has_validation_part(ctx, settings->data))
        return open_part(ctx, settings->data, &options, settings, &data->validation);
    /* Sets under MNIST's names are published with both parts, so a download went wrong. */
    if (is_folder(settings->data) && strstr(training->path, "/train-images") &&
        strstr(training->path, "idx3-ubyte"))
        return failure("%s: is missing, with or without .gz; --val-fraction 0 needs no test files",
                       path_in(settings->data, "t10k-images-idx3-ubyte").text);
    return hold_out(USUAL_VAL_FRACTION, data);
}

/* As many as MNIST has, and by default of its size. */
static int imagine(neap_ctx *ctx, const struct settings *settings, neap_pictures_options options,
                   struct picture_data *data) {
    enum { COUNT = 60000, TEST_COUNT = 10000, SIDE = 28 };
    options.channels = options.channels ? options.channels : 1;
    options.height = options.height ? options.height : SIDE;
    options.width = options.width ? options.width : SIDE;
    data->training = neap_imagine_pictures_with(ctx, COUNT, &options);
    if (!is_given(settings, &settings->val_fraction) || settings->val_fraction > 0)
        data->validation = neap_imagine_pictures_with(ctx, TEST_COUNT, &options);
    return neap_error(ctx) ? failure("%s", neap_message(ctx)) : 0;
}

int read_picture_data(neap_ctx *ctx, struct settings *settings, neap_pictures_options options,
                      struct picture_data *data) {
    if (!settings->data)
        return imagine(ctx, settings, options, data);
    options.new_classes = true;
    int status = open_part(ctx, settings->data, &options, settings, &data->training);
    if (status == 0)
        status = check_picture_size(data->training);
    if (status != 0)
        return status;
    const neap_pictures *training = data->training;
    if (training->class_count == 1)
        return failure("%s: has only the class '%s', and a classifier needs two or more",
                       training->path, training->classes[0]);
    if (settings->crop >= training->height || settings->crop >= training->width)
        return misuse("--crop %" PRId64 " is too much for pictures of %" PRId64 " by %" PRId64,
                      settings->crop, training->height, training->width);
    status = choose_validation(ctx, settings, options, data);
    settings->fingerprint = training->fingerprint;
    if (status == 0 && settings->val_data)
        add_to_fingerprint(settings, &data->validation->fingerprint, sizeof(uint64_t));
    return status == 0 ? check_fingerprint(settings) : status;
}

struct workload picture_workload(neap_layer *model, picture_task_maker *make_task,
                                 const struct picture_data *data, const struct settings *settings,
                                 const char *model_text) {
    const neap_pictures *training = data->training;
    int64_t count = training->count - data->held_out;
    neap_task_options options;
    neap_task_defaults(&options, sizeof options);
    options.batch = settings->batch < count ? settings->batch : count;
    options.held_out = data->held_out;
    options.shuffle = !settings->no_shuffle;
    options.crop = settings->crop;
    options.flip = settings->flip;
    struct workload workload = {.task = make_task(model, training, &options),
                                .unit = "images",
                                .units_per_example = 1,
                                .steps = steps_over_examples(settings, count)};
    if (data->validation) {
        options.held_out = data->validation->count;
        workload.task =
            neap_validated_task(workload.task, make_task(model, data->validation, &options));
    }
    (void)snprintf(workload.description, sizeof workload.description,
                   "%s, on %" PRId64 " images of %" PRId64 " by %" PRId64 " with %" PRId64
                   " channel%s",
                   model_text, count, training->height, training->width, training->channels,
                   training->channels == 1 ? "" : "s");
    return workload;
}
