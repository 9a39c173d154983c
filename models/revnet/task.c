/* The task of classifying grey images. */
#include "models/model.h"

enum { PIXELS, LABELS };

struct part {
    const uint8_t *pixels, *labels;
    int64_t count, height, width;
};

struct images_task {
    neap_task task;
    struct part all, validation; /* training takes the first of all, as many as its batcher deals */
};

static void fetch(neap_batcher *batcher, neap_tensor *batch, void *user) {
    const struct images_task *own = user;
    const struct part *part = batcher == own->task.training ? &own->all : &own->validation;
    batch[PIXELS] =
        neap_batch(batcher, NEAP_U8, NEAP_SHAPE(1, part->height, part->width), part->pixels);
    batch[LABELS] = neap_batch(batcher, NEAP_U8, NEAP_SCALAR, part->labels);
}

static neap_tensor predict(neap_layer *model, neap_tensor pixels) {
    neap_scope scope = neap_scope_open(neap_layer_context(model));
    neap_tensor x = neap_cast(pixels, NEAP_F32);
    return neap_call(model, neap_scope_return(scope, neap_div(x, neap_scalar_like(x, UINT8_MAX))));
}

static neap_tensor loss(const neap_tensor *batch, void *user) {
    const struct images_task *own = user;
    return neap_cross_entropy(predict(own->task.model, batch[PIXELS]), batch[LABELS]);
}

static neap_score score(const neap_tensor *batch, void *user) {
    const struct images_task *own = user;
    return neap_score_classes(predict(own->task.model, batch[PIXELS]), batch[LABELS]);
}

static uint64_t fingerprint(void *user) {
    const struct part *all = &((const struct images_task *)user)->all;
    uint64_t hash = neap_fingerprint(0, &all->width, sizeof all->width);
    hash = neap_fingerprint(hash, all->pixels, (size_t)(all->count * all->height * all->width));
    return neap_fingerprint(hash, all->labels, (size_t)all->count);
}

static bool is_bytes(const neap_array *array, int rank) {
    return array && array->dtype == NEAP_U8 && array->shape.rank == rank;
}

static bool read_part(neap_ctx *ctx, const neap_images *images, struct part *part) {
    if (!images || !is_bytes(images->pixels, 3) || !is_bytes(images->labels, 1) ||
        images->labels->shape.dims[0] != images->pixels->shape.dims[0])
        return fail(
            ctx, NEAP_ERROR_ARGUMENT,
            "a task of images wants bytes [count, height, width], and bytes [count] as labels");
    const int64_t *dims = images->pixels->shape.dims;
    *part = (struct part){images->pixels->elements, images->labels->elements, dims[0], dims[1],
                          dims[2]};
    return true;
}

static struct part last_of(struct part part, int64_t count) {
    part.pixels += (part.count - count) * part.height * part.width;
    part.labels += part.count - count;
    part.count = count;
    return part;
}

const neap_task *neap_images_task_with(neap_layer *model, const neap_images *images,
                                       const neap_images *test, const neap_task_options *given) {
    static const neap_metadata metadata = {"model", "images"};
    neap_ctx *ctx = layer_healthy_context(model);
    struct images_task *own = model_allocate(ctx, sizeof *own);
    neap_task_options options;
    if (!own || !read_part(ctx, images, &own->all) ||
        (test && !read_part(ctx, test, &own->validation)) ||
        !task_read_options(ctx, given, own->all.count, &options))
        return NULL;
    if (test && options.held_out)
        fail(ctx, NEAP_ERROR_ARGUMENT,
             "a task validates on test images or on .held_out, not on both");
    else if (options.held_out)
        own->validation = last_of(own->all, options.held_out);
    own->task = (neap_task){.size = sizeof(neap_task),
                            .model = model,
                            .fetch = fetch,
                            .loss = loss,
                            .score = score,
                            .user = own,
                            .fingerprint = fingerprint,
                            .metadata = &metadata,
                            .metadata_count = 1};
    task_deal_examples(&own->task, &options, own->all.count - options.held_out,
                       own->validation.count);
    return is_healthy(ctx) ? &own->task : NULL;
}
