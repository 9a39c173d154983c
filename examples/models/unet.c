/* An invertible 3D U-Net that finds solid bodies in noisy volumes. Nothing between its first and
 * last layers is stored for backward: not the couplings, the resampling or the skip connections.
 *
 * It makes up its volumes, or reads images.npy [count, depth, height, width] and masks.npy, of the
 * same shape, from the folder that --data names. The last fifth is held out. */
#include "run.h"

#include <math.h>

enum {
    CHANNEL_AXIS = 1,
    MOST_LEVELS = 8,
    BODIES = 3,
    SPECKS = 12,
    HELD_OUT_SHARE = 5,
    THRESHOLDS = 64
};

struct task {
    const struct run *run;
    neap_layer *net;
    neap_shape volume;                /* [1, depth, height, width] */
    int64_t count;                    /* of volumes */
    const neap_array *images, *masks; /* NULL if the volumes are made up */
    neap_tensor image_batch, mask_batch;
};

/* The model. */

static void add_couplings(neap_layer *parent, const char *name, int64_t channels, int64_t depth) {
    neap_layer *series = neap_series(parent, name);
    for (int64_t i = 0; i < depth; i++) {
        neap_layer *coupling = neap_coupling(series, NULL, .split_axis = CHANNEL_AXIS);
        for (int half = 0; half < 2; half++) {
            neap_layer *branch = neap_sequential(coupling, half == 0 ? "f" : "g");
            neap_group_norm(branch, "norm", 1, channels / 2);
            neap_activation(branch, "silu", neap_silu);
            neap_convolution(branch, "convolution", channels / 2, channels / 2, NEAP_SHAPE(3, 3, 3),
                             .padding = NEAP_SHAPE(1));
        }
    }
}

/* A quarter of the channels goes down, where folding 2 x 2 x 2 voxels into one makes twice as many
 * as there are here. The rest skip across. */
static void add_level(neap_layer *level, int64_t channels, int64_t depth, int64_t levels_below) {
    add_couplings(level, "encode", channels, depth);
    if (levels_below == 0)
        return;
    const int64_t parts[] = {channels / 4, channels - channels / 4};
    neap_reversible_split(level, "split", CHANNEL_AXIS, parts, 2);
    neap_layer *below = neap_skip(level, "below", 1);
    neap_space_to_depth(below, "down", 1, 2);
    add_level(below, 8 * parts[0], depth, levels_below - 1);
    neap_depth_to_space(below, "up", 1, 2);
    neap_reversible_merge(level, "merge", CHANNEL_AXIS, parts, 2);
    add_couplings(level, "decode", channels, depth);
}

static bool suits_levels(neap_shape volume, int64_t levels) {
    bool suits = levels >= 1 && levels <= MOST_LEVELS;
    for (int axis = 1; suits && axis < volume.rank; axis++)
        suits = volume.dims[axis] > 0 && volume.dims[axis] % (1 << (levels - 1)) == 0;
    return suits;
}

static neap_layer *build_unet(const struct run *run, neap_shape volume, int64_t levels) {
    if (!suits_levels(volume, levels)) {
        neap_fail(run->ctx,
                  "--levels must be from 1 to %d, and each but the first halves the "
                  "volumes' sides, which must divide",
                  MOST_LEVELS);
        return NULL;
    }
    neap_layer *net = neap_sequential(neap_root(run->ctx), "net");
    neap_group_norm(net, "standardise", 1, 1, .affine = false); /* scanners' units vary */
    neap_convolution(net, "stem", 1, run->width, NEAP_SHAPE(3, 3, 3), .padding = NEAP_SHAPE(1));
    add_level(neap_series(net, "body"), run->width, run->depth, levels - 1);
    neap_convolution(net, "head", run->width, 1, NEAP_SHAPE(1, 1, 1));
    neap_activation(net, "probability", neap_sigmoid);
    return net;
}

/* The data. */

/* `count` ellipsoids, as bool [1, 1, side, side, side]. Their radii, as shares of the side, are
 * from `least` to twice that. */
static neap_tensor ellipsoids(neap_ctx *ctx, int64_t side, int count, double least, neap_key key) {
    neap_tensor places =
        neap_mul_scalar(neap_range(ctx, NEAP_F32, 0.5, (double)side, 1), 1 / (double)side);
    neap_tensor distances = neap_scalar(ctx, NEAP_F32, 0), draws[2];
    for (int axis = 0; axis < 3; axis++) {
        neap_shape line = NEAP_SHAPE(1, 1, 1, 1, 1);
        line.dims[2 + axis] = side;
        neap_split(neap_random_uniform(ctx, NEAP_F32, NEAP_SHAPE(2, count, 1, 1, 1),
                                       neap_fold_key(key, (uint64_t)axis)),
                   0, NULL, 2, draws);
        neap_tensor centres = neap_add_scalar(neap_mul_scalar(draws[0], 1 - 2 * least), least);
        neap_tensor radii = neap_mul_scalar(neap_add_scalar(draws[1], 1), least);
        neap_tensor offsets = neap_sub(neap_reshape(places, line), centres);
        distances = neap_add(distances, neap_square(neap_div(offsets, radii)));
    }
    neap_tensor nearest = neap_min(distances, .axes = NEAP_AXES(1), .keep_dims = true);
    return neap_less(nearest, neap_scalar_like(nearest, 1));
}

/* Only the large bodies are wanted. The specks are just as bright, and so is the noise. */
static void make_up_volume(const struct task *task, int64_t index, neap_tensor image,
                           neap_tensor mask) {
    neap_ctx *ctx = task->run->ctx;
    int64_t side = task->volume.dims[1];
    neap_key key = neap_make_key((uint64_t)index);
    neap_tensor bodies = ellipsoids(ctx, side, BODIES, 0.15, neap_fold_key(key, 0));
    neap_tensor specks = ellipsoids(ctx, side, SPECKS, 0.05, neap_fold_key(key, 1));
    neap_tensor noise = neap_random_normal(ctx, NEAP_F32, task->volume, neap_fold_key(key, 2));
    neap_assign(image, neap_add(neap_cast(neap_logical_or(bodies, specks), NEAP_F32), noise));
    neap_assign(mask, bodies);
}

static neap_tensor volume_from(const struct task *task, const neap_array *array, int64_t index) {
    const int64_t *sides = task->volume.dims;
    size_t bytes = (size_t)(sides[1] * sides[2] * sides[3]) * neap_dtype_size(array->dtype);
    return neap_from_array(task->run->ctx, array->dtype, task->volume,
                           (const char *)array->elements + (size_t)index * bytes);
}

/* Of the volumes from `first` on. The batch lasts until the caller's scope closes. */
static void fetch_batch(struct task *task, const neap_batcher *batches, int64_t first) {
    neap_ctx *ctx = task->run->ctx;
    const int64_t *sides = task->volume.dims;
    neap_shape shape = NEAP_SHAPE(neap_batch_size(batches), 1, sides[1], sides[2], sides[3]);
    task->image_batch = neap_zeros(ctx, task->run->dtype, shape);
    task->mask_batch = neap_zeros(ctx, task->run->dtype, shape);
    for (int64_t i = 0; i < shape.dims[0]; i++) {
        neap_scope scope = neap_scope_open(ctx);
        int64_t index = first + neap_batch_indices(batches)[i];
        neap_tensor image = neap_slice(task->image_batch, 0, i, i + 1);
        neap_tensor mask = neap_slice(task->mask_batch, 0, i, i + 1);
        if (task->images) {
            neap_assign(image, volume_from(task, task->images, index));
            neap_assign(mask, neap_cast(volume_from(task, task->masks, index), NEAP_BOOL));
        } else {
            make_up_volume(task, index, image, mask);
        }
        neap_scope_close(scope);
    }
}

static const neap_array *read_volumes(const struct run *run, const char *name) {
    char path[FILENAME_MAX];
    (void)snprintf(path, sizeof path, "%s/%s", run->data, name);
    const neap_array *array = neap_read_npy(run->ctx, path);
    if (array && (array->shape.rank != 4 || array->shape.dims[0] < 2))
        neap_fail(run->ctx,
                  "%s: should be [count, depth, height, width], with a count of 2 or more", path);
    return neap_error(run->ctx) ? NULL : array;
}

static void read_data(struct task *task) {
    task->images = read_volumes(task->run, "images.npy");
    task->masks = read_volumes(task->run, "masks.npy");
    if (!task->images || !task->masks)
        return;
    const int64_t *dims = task->images->shape.dims;
    for (int axis = 0; axis < 4; axis++)
        if (dims[axis] != task->masks->shape.dims[axis])
            neap_fail(task->run->ctx, "%s: the images and the masks differ in axis %d",
                      task->run->data, axis);
    task->count = dims[0];
    task->volume = NEAP_SHAPE(1, dims[1], dims[2], dims[3]);
}

/* Training and scoring. */

static neap_tensor loss(void *user) {
    const struct task *task = user;
    return neap_dice_loss(neap_call(task->net, task->image_batch), task->mask_batch);
}

/* The sum of the batch's Dice scores, if whatever exceeds the threshold is taken for a body. */
static double summed_dice(const struct task *task, neap_tensor values, double threshold) {
    neap_scope scope = neap_scope_open(task->run->ctx);
    neap_tensor found = neap_greater(values, neap_scalar_like(values, threshold));
    double missed = NAN;
    neap_item(
        neap_dice_loss(neap_cast(found, NEAP_F64), task->mask_batch, .reduction = NEAP_REDUCE_SUM),
        &missed);
    neap_scope_close(scope);
    return (double)neap_dim(values, 0) - missed;
}

/* The thresholds span the values of the first batch, and the best is chosen with hindsight. */
static void evaluate(struct task *task, int64_t first) {
    neap_ctx *ctx = task->run->ctx;
    int64_t count = task->count - first;
    neap_batcher *batches = neap_examples(ctx, count, task->run->batch, .shuffle = false);
    double model = 0, plain[THRESHOLDS] = {0}, best = 0, low = 0, high = 0;
    neap_set_training(ctx, false);
    while (neap_next_batch(batches)) {
        neap_scope scope = neap_no_grad(ctx);
        fetch_batch(task, batches, first);
        if (neap_batch_number(batches) == 0) {
            neap_item(neap_min(task->image_batch), &low);
            neap_item(neap_max(task->image_batch), &high);
        }
        model += summed_dice(task, neap_call(task->net, task->image_batch), 0.5);
        for (int i = 0; i < THRESHOLDS; i++) {
            plain[i] += summed_dice(task, task->image_batch, low + (high - low) * i / THRESHOLDS);
            best = fmax(best, plain[i]);
        }
        neap_scope_close(scope);
    }
    if (!neap_error(ctx))
        printf("held-out Dice: %.4f\nbest plain threshold: %.4f\n", model / (double)count,
               best / (double)count);
}

int main(int argc, char **argv) {
    struct run run = {.about = "Trains an invertible 3D U-Net. --data is a folder with images.npy "
                               "and masks.npy.\n--depth counts the couplings of each stage.",
                      .steps = 100,
                      .batch = 2,
                      .depth = 1,
                      .width = 8,
                      .lr = 1e-2};
    struct task task = {.run = &run, .count = 200};
    int64_t side = 32, levels = 3;
    start_run(&run, argc, argv,
              (struct setting[]){{"--levels", "of resolution", .count = &levels},
                                 {"--side", "of a made-up volume", .count = &side},
                                 {"--volumes", "how many to make up", .count = &task.count},
                                 {0}});
    task.volume = NEAP_SHAPE(1, side, side, side);
    if (run.data)
        read_data(&task);
    task.net = build_unet(&run, task.volume, levels);

    int64_t trained = task.count - (task.count + HELD_OUT_SHARE - 1) / HELD_OUT_SHARE;
    neap_batcher *batches = neap_examples(run.ctx, trained, run.batch, .epochs = NEAP_ENDLESS,
                                          .remainder = NEAP_REMAINDER_WRAP);
    if (run.check && neap_next_batch(batches)) {
        fetch_batch(&task, batches, 0);
        check_gradients(&run, loss, &task);
        return finish_run(&run);
    }
    neap_optim *adam = neap_adamw(task.net, .lr = run.lr, .warmup_steps = run.steps / 10,
                                  .cosine_steps = run.steps);
    for (bool goes_on = true; goes_on && neap_next_batch(batches);) {
        neap_scope scope = neap_scope_open(run.ctx);
        fetch_batch(&task, batches, 0);
        goes_on = take_step(&run, adam, loss, &task);
        neap_scope_close(scope);
    }
    evaluate(&task, trained);
    return finish_run(&run);
}
