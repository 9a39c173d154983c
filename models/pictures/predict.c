/* Labels pictures with a classifier, and scores it by class. */
#include "layers/tree/layer.h"
#include "models/pictures/task.h"
#include "tensor/shape.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

enum { USUAL_PIXELS = 100000 };

struct predictor {
    neap_layer *model;
    const neap_pictures *pictures;
    neap_prediction_listener *listener;
    void *user;
};

static bool report(const struct predictor *predictor, int64_t index, const float *logits,
                   int64_t classes) {
    neap_prediction prediction = {.index = index};
    for (int64_t i = 1; i < classes; i++)
        prediction.label = logits[i] > logits[prediction.label] ? i : prediction.label;
    double total = 0, most = logits[prediction.label];
    for (int64_t i = 0; i < classes; i++)
        total += exp(logits[i] - most);
    int64_t truth = neap_picture_label(predictor->pictures, index);
    if (truth >= classes)
        return fail(predictor->model->ctx, NEAP_ERROR_INDEX,
                    "picture %" PRId64 " has the label %" PRId64 ", and the model has %" PRId64
                    " classes",
                    index, truth, classes);
    prediction.probability = 1 / total;
    prediction.loss = truth < 0 ? 0 : log(total) + most - logits[truth];
    return isfinite(total) ? predictor->listener(&prediction, predictor->user)
                           : fail(predictor->model->ctx, NEAP_ERROR_NOT_FINITE,
                                  "the logits of picture %" PRId64 " are not finite", index);
}

/* The batch's logits in the host's memory, or NULL. */
static float *compute_logits(const struct predictor *predictor, neap_batcher *batcher,
                             int64_t *classes) {
    neap_ctx *ctx = predictor->model->ctx;
    pager_settle(ctx);
    neap_scope scope = neap_no_grad(ctx);
    neap_tensor logits =
        picture_logits(predictor->model, neap_batch_pictures(batcher, predictor->pictures, 0));
    neap_shape shape = neap_shape_of(logits);
    if (shape.rank != 2 || shape.dims[0] != neap_batch_size(batcher) || shape.dims[1] == 0)
        fail(ctx, NEAP_ERROR_SHAPE, "a classifier must give [batch, classes], got %s",
             SHAPE_TEXT(shape));
    float *values =
        is_healthy(ctx) ? host_allocate(ctx, (size_t)shape_count(shape), sizeof *values) : NULL;
    neap_to_array(logits, NEAP_F32, values, shape_count(shape));
    neap_scope_close(scope);
    *classes = shape.dims[1];
    return values;
}

static bool predict_batch(const struct predictor *predictor, neap_batcher *batcher) {
    int64_t classes = 0;
    float *logits = compute_logits(predictor, batcher, &classes);
    const int64_t *indices = neap_batch_indices(batcher);
    bool goes_on = logits && is_healthy(predictor->model->ctx);
    for (int64_t i = 0; goes_on && i < neap_batch_size(batcher); i++)
        goes_on = report(predictor, indices[i], logits + i * classes, classes);
    free(logits);
    return goes_on;
}

neap_status neap_predict(neap_layer *model, const neap_pictures *pictures, int64_t batch,
                         neap_prediction_listener *listener, void *user) {
    neap_ctx *ctx = layer_healthy_context(model);
    if (!ctx)
        return model ? neap_error(model->ctx) : NEAP_ERROR_ARGUMENT;
    if (!pictures || !listener) {
        fail(ctx, NEAP_ERROR_ARGUMENT, "predicting needs pictures and somewhere to report them");
        return NEAP_ERROR_ARGUMENT;
    }
    struct predictor predictor = {model, pictures, listener, user};
    batch = batch ? batch : 1 + USUAL_PIXELS / (pictures->height * pictures->width);
    neap_batcher *batcher = neap_examples(ctx, pictures->count, batch, .shuffle = false);
    bool was_training = neap_is_training(ctx);
    neap_set_training(ctx, false);
    while (neap_next_batch(batcher) && predict_batch(&predictor, batcher))
        continue;
    pager_flush(ctx);
    neap_set_training(ctx, was_training);
    return neap_error(ctx);
}

struct tally {
    const neap_pictures *pictures;
    neap_score *scores;
};

static bool add_to_tally(const neap_prediction *prediction, void *user) {
    const struct tally *tally = user;
    int64_t truth = neap_picture_label(tally->pictures, prediction->index);
    tally->scores[truth].loss += prediction->loss;
    tally->scores[truth].correct += prediction->label == truth;
    tally->scores[truth].count++;
    return true;
}

neap_status neap_score_by_class(neap_layer *model, const neap_pictures *pictures, int64_t batch,
                                neap_score *scores) {
    if (pictures && pictures->class_count == 0)
        fail_at(neap_layer_context(model), pictures->path, NEAP_ERROR_ARGUMENT,
                "was opened without labels");
    for (int64_t i = 0; pictures && scores && i < pictures->class_count; i++)
        scores[i] = (neap_score){0};
    return neap_predict(model, pictures, batch, scores ? add_to_tally : NULL,
                        &(struct tally){pictures, scores});
}
