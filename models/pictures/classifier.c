/* The task of classifying pictures. */
#include "data/batcher.h"
#include "data/pictures/set.h"
#include "layers/tree/layer.h"
#include "models/pictures/task.h"
#include "neap/losses.h"
#include "neap/ops.h"

neap_tensor picture_logits(neap_layer *model, neap_tensor pixels) {
    neap_scope scope = neap_scope_open(neap_layer_context(model));
    neap_tensor x = neap_cast(pixels, NEAP_F32);
    return neap_call(model, neap_scope_return(scope, neap_div(x, neap_scalar_like(x, UINT8_MAX))));
}

static neap_tensor loss(const neap_tensor *batch, void *user) {
    const struct pictures_task *own = user;
    return neap_cross_entropy(picture_logits(own->task.model, augmented(own, batch[PIXELS])),
                              batch[LABELS]);
}

static neap_score score(const neap_tensor *batch, void *user) {
    const struct pictures_task *own = user;
    return neap_score_classes(picture_logits(own->task.model, batch[PIXELS]), batch[LABELS]);
}

const neap_task *neap_pictures_task_with(neap_layer *model, const neap_pictures *pictures,
                                         const neap_task_options *given) {
    struct pictures_task *own = pictures_task_new(model, pictures, given, "images", true);
    if (!own)
        return NULL;
    own->task.loss = loss;
    own->task.score = score;
    return &own->task;
}

static bool is_bytes(const neap_array *array, int rank) {
    return array && array->dtype == NEAP_U8 && array->shape.rank == rank && array->elements;
}

static const neap_pictures *pictures_of(neap_ctx *ctx, const neap_images *images) {
    if (images && is_bytes(images->pixels, 3) && is_bytes(images->labels, 1) &&
        images->labels->shape.dims[0] == images->pixels->shape.dims[0])
        return pictures_in_memory(ctx, images->pixels, images->labels);
    fail(ctx, NEAP_ERROR_ARGUMENT,
         "a task of images wants bytes [count, height, width], and bytes [count] as labels");
    return NULL;
}

const neap_task *neap_images_task_with(neap_layer *model, const neap_images *images,
                                       const neap_images *test, const neap_task_options *given) {
    neap_ctx *ctx = layer_healthy_context(model);
    const neap_task *task =
        ctx ? neap_pictures_task_with(model, pictures_of(ctx, images), given) : NULL;
    if (!task || !test)
        return task;
    const neap_pictures *tested = pictures_of(ctx, test);
    if (task->validation)
        fail(ctx, NEAP_ERROR_ARGUMENT,
             "a task validates on test images or on .held_out, not on both");
    return neap_validated_task(
        task, neap_pictures_task(model, tested, .held_out = tested ? tested->count : 0,
                                 .batch = batching_of(task->training).batch_size));
}
