/* An output layer fused with cross-entropy, which holds the logits of only one chunk of rows.
 *
 * A summed loss has one output, so its gradients are known up to a factor while each chunk's logits
 * are at hand. The forward pass finds them, and the backward pass only scales them, which makes
 * three matrix products in all, as without fusion. Losses by row have a factor each, so their
 * backward pass computes the logits again.
 *
 * A chunk's logits come in tiles of classes. All are scored before any has a gradient, so they are
 * kept until then, or under a frugal plan made a second time. */
#include "autodiff/in_ops.h"
#include "autodiff/ops/losses/cross_entropy.h"
#include "autodiff/ops/losses/loss.h"
#include "autodiff/ops/network/linear.h"
#include "neap/ops.h"
#include "runtime/options.h"
#include "tensor/call.h"
#include "tensor/compute.h"
#include "tensor/product.h"
#include "tensor/storage/formats.h"
#include "tensor/storage/narrow.h"
#include "tensor/view.h"

#include <inttypes.h>
#include <stdlib.h>

DEFINE_OPTIONS(linear_cross_entropy, NEAP_LINEAR_CROSS_ENTROPY_OPTIONS)

enum { X, WEIGHT, BIAS, INPUT_COUNT, TARGETS = INPUT_COUNT, CLASS_WEIGHTS, SAVED_COUNT };
enum { GRADIENTS = SAVED_COUNT }; /* one for each input, which a summed loss saves too */

/* Narrow logits are half the size, and a GPU's time goes into passes over the weight and its
 * gradient. */
enum { FEW_CLASSES = 1024, MOST_LOGITS = 1 << 26, MOST_NARROW_LOGITS = 1 << 29 };
enum { TILE_CLASSES = 2048, GPU_TILE_CLASSES = 1 << 17 };

/* One pass over the chunks. */
struct sweep {
    const struct tensor *inputs[INPUT_COUNT]; /* with x as [rows, in] */
    struct labels labels;                     /* with targets [rows] */
    int64_t chunk_rows;
    int64_t classes; /* which the inputs may be padded past */
    bool is_narrow;
    struct tensor *losses, *row_weights, *predictions; /* [rows]; the last may be NULL */
    const struct tensor *dlosses;                      /* [rows], or NULL for no gradients */
    struct tensor *gradients[INPUT_COUNT];             /* dense, or NULL */
    bool adds; /* to the gradients of x and the weight, which otherwise start uninitialised */
};

/* Each chunk packs all of the weight again, so larger ones are faster. They are worth their memory
 * with few classes, and for a weight that trains, whose gradient is larger still. */
static int64_t logit_rows(const struct tensor *weight, int64_t most_logits) {
    int64_t classes = weight->shape.dims[0], least = needs_gradient(weight) ? 2 : 1;
    int64_t halves = FEW_CLASSES / classes > least ? FEW_CLASSES / classes : least;
    int64_t rows = weight->ctx->device->chunk_rows / 2 * halves;
    while (rows > 1 && rows > most_logits / classes)
        rows /= 2;
    return rows;
}

int64_t default_logit_rows(const struct tensor *weight) {
    return logit_rows(weight, multiplies_narrow(weight->ctx, weight->dtype) ? MOST_NARROW_LOGITS
                                                                            : MOST_LOGITS);
}

int64_t logit_tile_classes(const struct tensor *weight) {
    int64_t most = weight->ctx->device->queued ? GPU_TILE_CLASSES : TILE_CLASSES;
    return weight->shape.dims[0] < most ? weight->shape.dims[0] : most;
}

/* Some rows of a sweep. */
struct chunk {
    const struct sweep *sweep;
    const struct tensor *x, *dlosses;
    struct tensor *dx, *predictions;
    struct tensor *highest; /* the logits of the predictions so far */
    struct labels labels;
    struct scores scores;
    bool is_first;
};

/* The tile's part of a tensor that leads with the classes. */
static struct tensor *tile_of(const struct chunk *chunk, int64_t first, const struct tensor *x) {
    const struct tensor *weight = chunk->sweep->inputs[WEIGHT];
    int64_t left = weight->shape.dims[0] - first, most = logit_tile_classes(weight);
    return tensor_slice(x, 0, first, left < most ? left : most);
}

static struct tensor *make_logits(const struct chunk *chunk, int64_t first) {
    const struct tensor *const *inputs = chunk->sweep->inputs;
    return weight_product_stored(chunk->x,
                                 tensor_transpose(tile_of(chunk, first, inputs[WEIGHT]), 0, 1),
                                 tile_of(chunk, first, inputs[BIAS]), chunk->sweep->is_narrow);
}

static struct cross_entropy_args arguments_for(const struct chunk *chunk, int64_t first,
                                               const struct tensor *logits) {
    return score_arguments(logits, first, chunk->sweep->classes, chunk->labels, chunk->scores);
}

static void predict(const struct chunk *chunk, int64_t first, const struct tensor *logits) {
    neap_shape rows = chunk->predictions->shape;
    const struct tensor *best = tensor_reshape(tensor_reduce(REDUCE_ARGMAX, logits, 1U << 1), rows);
    const struct tensor *highest =
        chunk->highest ? tensor_reshape(tensor_reduce(REDUCE_MAX, logits, 1U << 1), rows) : NULL;
    if (first > 0 && highest) {
        neap_tensor is_higher = neap_greater(handle_of(highest), handle_of(chunk->highest));
        neap_tensor classes =
            neap_add(handle_of(best), neap_scalar_like(handle_of(best), (double)first));
        best = resolve(neap_where(is_higher, classes, handle_of(chunk->predictions)), NULL);
        highest =
            resolve(neap_where(is_higher, handle_of(highest), handle_of(chunk->highest)), NULL);
    }
    tensor_copy_into(chunk->predictions, best);
    tensor_copy_into(chunk->highest, highest);
}

enum stage { SCORE = 1, DIFFERENTIATE = 2 };

/* Differentiating overwrites the logits. */
static void take_tile(const struct chunk *chunk, int64_t first, const struct tensor *logits,
                      unsigned stages) {
    const struct sweep *sweep = chunk->sweep;
    if (!logits)
        return;
    if (stages & SCORE && chunk->predictions)
        predict(chunk, first, logits);
    struct cross_entropy_args args = arguments_for(chunk, first, logits);
    if (stages & DIFFERENTIATE) {
        args.dlosses = tensor_data(chunk->dlosses);
        args.dlogits = tensor_data(logits);
    }
    (stages & SCORE ? launch_cross_entropy : launch_cross_entropy_backward)(logits->ctx, &args);
    if (!(stages & DIFFERENTIATE))
        return;
    add_column_sums(tile_of(chunk, first, sweep->gradients[BIAS]), logits);
    tensor_product_into(tile_of(chunk, first, sweep->gradients[WEIGHT]),
                        tensor_transpose(logits, 0, 1), chunk->x, sweep->adds || !chunk->is_first);
    weight_product_into(chunk->dx, logits, tile_of(chunk, first, sweep->inputs[WEIGHT]),
                        sweep->adds || first > 0);
}

static void sweep_tiles(neap_ctx *ctx, const struct chunk *chunk) {
    const struct tensor *weight = chunk->sweep->inputs[WEIGHT];
    int64_t size = logit_tile_classes(weight), count = (weight->shape.dims[0] - 1) / size + 1;
    if (count == 1) {
        take_tile(chunk, 0, make_logits(chunk, 0), SCORE | (chunk->dlosses ? DIFFERENTIATE : 0));
        return;
    }
    bool keeps = chunk->dlosses && !ctx->pager.paging.is_frugal;
    struct tensor **kept = host_allocate(ctx, (size_t)count, sizeof(struct tensor *));
    for (int64_t i = 0; i < count && is_healthy(ctx); i++) {
        int scope = scope_open(ctx, false);
        struct tensor *logits = make_logits(chunk, i * size);
        take_tile(chunk, i * size, logits, SCORE);
        kept[i] = keeps ? tensor_adopt(logits) : NULL;
        scope_close(ctx, scope);
    }
    bool was_recomputing = ctx->frame->recomputing;
    for (int64_t i = 0; kept && chunk->dlosses && i < count; i++) {
        int scope = scope_open(ctx, false);
        ctx->frame->recomputing |= !kept[i];
        const struct tensor *logits = kept[i] ? kept[i] : make_logits(chunk, i * size);
        ctx->frame->recomputing = was_recomputing;
        take_tile(chunk, i * size, logits, DIFFERENTIATE);
        tensor_release(kept[i]);
        scope_close(ctx, scope);
    }
    free(kept);
}

static void sweep_chunk(const struct sweep *sweep, int64_t first, int64_t count) {
    const struct tensor *weight = sweep->inputs[WEIGHT];
    neap_ctx *ctx = weight->ctx;
    struct chunk chunk = {
        .sweep = sweep,
        .x = tensor_slice(sweep->inputs[X], 0, first, count),
        .dlosses = tensor_slice(sweep->dlosses, 0, first, count),
        .dx = tensor_slice(tensor_rows(sweep->gradients[X]), 0, first, count),
        .predictions = tensor_slice(sweep->predictions, 0, first, count),
        .labels = sweep->labels,
        .scores = {tensor_slice(sweep->losses, 0, first, count),
                   tensor_slice(sweep->row_weights, 0, first, count),
                   tensor_new(ctx, sweep->losses->dtype, NEAP_SHAPE(count, ROW_STATISTICS))},
        .is_first = first == 0};
    chunk.labels.targets = tensor_slice(sweep->labels.targets, 0, first, count);
    if (chunk.predictions && logit_tile_classes(weight) < weight->shape.dims[0])
        chunk.highest = tensor_like(chunk.scores.losses);
    if (is_healthy(ctx))
        sweep_tiles(ctx, &chunk);
}

/* A narrow copy of x, which may be NULL for zeros, with more rows of `filler` after its own. */
static const struct tensor *padded(neap_ctx *ctx, const struct tensor *x, neap_shape shape,
                                   int64_t own, double filler) {
    struct tensor *copy = tensor_new_stored(ctx, NEAP_F32, shape, true);
    tensor_copy_into(tensor_slice(copy, 0, 0, own),
                     x ? x : tensor_full(ctx, NEAP_F32, NEAP_SCALAR, 0));
    tensor_copy_into(tensor_slice(copy, 0, own, shape.dims[0] - own),
                     tensor_full(ctx, NEAP_F32, NEAP_SCALAR, filler));
    return copy;
}

/* Rounds the weight once for all chunks. Tensor cores want a multiple of 8 classes, and those that
 * are added for them have a bias of minus infinity, which gives them no share of anything. */
static void round_inputs(neap_ctx *ctx, struct sweep *sweep, bool may_pad) {
    const struct tensor **inputs = sweep->inputs;
    neap_shape shape = inputs[WEIGHT]->shape;
    int64_t classes = sweep->classes = shape.dims[0];
    may_pad &= !sweep->labels.class_weights && sweep->labels.smoothing == 0;
    sweep->is_narrow = multiplies_narrow(ctx, inputs[X]->dtype) && suits_narrow(shape.dims[1]) &&
                       (may_pad || suits_narrow(classes));
    if (!sweep->is_narrow)
        return;
    if (!suits_narrow(classes)) {
        shape.dims[0] += GPU_ROUNDED_LINE - classes % GPU_ROUNDED_LINE;
        inputs[WEIGHT] = padded(ctx, inputs[WEIGHT], shape, classes, 0);
        inputs[BIAS] = padded(ctx, inputs[BIAS], shape_leading(shape, 1), classes, -INFINITY);
    }
    const struct tensor *weight = inputs[WEIGHT];
    inputs[WEIGHT] = is_encoded(weight) ? NULL : weight;
    tensors_narrow(inputs, INPUT_COUNT);
    inputs[WEIGHT] = is_encoded(weight) ? weight : inputs[WEIGHT];
}

static void run_sweep(neap_ctx *ctx, struct sweep *sweep) {
    if (!is_healthy(ctx))
        return;
    int64_t rows = sweep->labels.targets->count;
    sweep->losses = tensor_new(ctx, sweep->inputs[X]->dtype, NEAP_SHAPE(rows));
    sweep->row_weights = tensor_like(sweep->losses);
    for (int64_t first = 0, count; first < rows && is_healthy(ctx); first += count) {
        count = rows - first < sweep->chunk_rows ? rows - first : sweep->chunk_rows;
        int scope = scope_open(ctx, false);
        sweep_chunk(sweep, first, count);
        scope_close(ctx, scope);
    }
}

/* What a sweep needs besides tensors. */
struct sweep_settings {
    int64_t ignore_index, chunk_rows;
    double smoothing;
};

static void save_operands(struct node *node, const struct tensor *const *inputs,
                          const struct sweep *sweep) {
    save_data(node, &(struct sweep_settings){sweep->labels.ignore_index, sweep->chunk_rows,
                                             sweep->labels.smoothing});
    for (int input = 0; input < INPUT_COUNT; input++)
        save(node, input, inputs[input]);
    save(node, TARGETS, sweep->labels.targets);
    save(node, CLASS_WEIGHTS, sweep->labels.class_weights);
}

static struct labels saved_labels(const struct node *node) {
    const struct sweep_settings *settings = node->data;
    return (struct labels){saved(node, TARGETS), saved(node, CLASS_WEIGHTS), settings->ignore_index,
                           settings->smoothing};
}

/* It holds all the logits at once. */
static void unfused_in_ops(struct node *node) {
    neap_tensor x = saved_input(node, X, X);
    x = neap_reshape(x, NEAP_SHAPE(saved(node, TARGETS)->count, neap_dim(x, -1)));
    neap_tensor logits =
        neap_apply_linear(x, saved_input(node, WEIGHT, WEIGHT), saved_input(node, BIAS, BIAS));
    bool is_summed = node->outputs[0].shape.rank == 0;
    if (is_healthy(node->ctx))
        splice(node, 0,
               cross_entropy(resolve(logits, NULL), saved_labels(node),
                             is_summed ? NEAP_REDUCE_SUM : NEAP_REDUCE_NONE));
}

static void scale_gradients(struct node *node) {
    for (int input = 0; input < INPUT_COUNT; input++) {
        struct tensor *gradient =
            wants(node, input) ? tensor_view(saved(node, GRADIENTS + input)) : NULL;
        struct expression scaled = {
            .op = POINTWISE_mul, .x = gradient, .y = output_gradient(node, 0)};
        struct tensor *blank = gradient ? claim_blank(node, input) : NULL;
        tensor_evaluate(blank ? blank : gradient, scaled);
        give(node, input, blank ? NULL : gradient);
    }
}

static const struct node_type summed_type = {.name = "linear_cross_entropy",
                                             .saved_count = GRADIENTS + INPUT_COUNT,
                                             .data_bytes = sizeof(struct sweep_settings),
                                             .backward = scale_gradients,
                                             .in_ops = unfused_in_ops,
                                             .runs_once = true};

static struct tensor *summed_loss(const struct tensor *const *inputs, struct sweep *sweep) {
    neap_ctx *ctx = inputs[X]->ctx;
    round_inputs(ctx, sweep, true);
    for (int input = 0; input < INPUT_COUNT && is_recording(ctx); input++) {
        if (!needs_gradient(inputs[input]))
            continue;
        sweep->gradients[input] = tensor_like(input == X ? inputs[X] : sweep->inputs[input]);
        if (!sweep->dlosses && is_healthy(ctx))
            sweep->dlosses = tensor_full(ctx, inputs[X]->dtype, sweep->labels.targets->shape, 1);
    }
    tensor_fill(sweep->gradients[BIAS], 0);
    run_sweep(ctx, sweep);
    if (ctx->pager.paging.is_frugal) /* to make room for its gradient */
        pager_dismiss(ctx, inputs[WEIGHT]->buffer);
    struct tensor *sum = tensor_sum_to(sweep->losses, NEAP_SCALAR);

    struct node *node = record(&summed_type, inputs, INPUT_COUNT, &sum, 1);
    save_operands(node, inputs, sweep);
    for (int input = 0; input < INPUT_COUNT; input++)
        save(node, GRADIENTS + input,
             input == X ? sweep->gradients[X]
                        : tensor_slice(sweep->gradients[input], 0, 0, sweep->classes));
    return sum;
}

static void sweep_again(struct node *node) {
    const struct sweep_settings *settings = node->data;
    struct sweep sweep = {.labels = saved_labels(node),
                          .chunk_rows = settings->chunk_rows,
                          .dlosses = tensor_dense(output_gradient(node, 0)),
                          .adds = true};
    for (int input = 0; input < INPUT_COUNT; input++) {
        sweep.inputs[input] = saved(node, input);
        sweep.gradients[input] = accumulator(node, input);
    }
    round_inputs(node->ctx, &sweep, false);
    run_sweep(node->ctx, &sweep);
}

static const struct node_type by_row_type = {.name = "linear_cross_entropy",
                                             .saved_count = SAVED_COUNT,
                                             .data_bytes = sizeof(struct sweep_settings),
                                             .backward = sweep_again,
                                             .in_ops = unfused_in_ops};

static struct tensor *losses_by_row(const struct tensor *const *inputs, struct sweep *sweep) {
    round_inputs(inputs[X]->ctx, sweep, false);
    run_sweep(inputs[X]->ctx, sweep);

    save_operands(record(&by_row_type, inputs, INPUT_COUNT, &sweep->losses, 1), sweep->inputs,
                  sweep);
    return sweep->losses;
}

/* Both results are in the current scope, and `predictions` is NULL if they are not wanted. */
static neap_tensor in_chunks(const struct tensor *const *inputs, struct labels labels,
                             neap_reduction reduction, int64_t chunk_rows,
                             neap_tensor *predictions) {
    neap_shape shape = labels.targets->shape, rows = NEAP_SHAPE(labels.targets->count);
    struct sweep sweep = {.inputs = {tensor_rows(inputs[X]), inputs[WEIGHT], inputs[BIAS]},
                          .labels = labels,
                          .chunk_rows = chunk_rows};
    sweep.labels.targets = tensor_reshape(labels.targets, rows);
    if (predictions) {
        sweep.predictions = tensor_new(inputs[X]->ctx, NEAP_I64, rows);
        *predictions = handle_of(tensor_reshape(sweep.predictions, shape));
    }
    if (!is_healthy(inputs[X]->ctx))
        return NEAP_NONE;
    if (reduction == NEAP_REDUCE_NONE)
        return neap_reshape(handle_of(losses_by_row(inputs, &sweep)), shape);
    neap_tensor sum = handle_of(summed_loss(inputs, &sweep));
    return reduction == NEAP_REDUCE_SUM
               ? sum
               : mean_of_batch(sum, neap_sum(handle_of(sweep.row_weights)), shape_count(rows));
}

/* Unfused, a weight that trains needs no second gradient, which is larger than a few logits. */
static neap_tensor at_once(const struct tensor *const *inputs, struct labels labels,
                           neap_reduction reduction, neap_tensor *predictions) {
    neap_tensor logits = neap_apply_linear(handle_of(inputs[X]), handle_of(inputs[WEIGHT]),
                                           inputs[BIAS] ? handle_of(inputs[BIAS]) : NEAP_NONE);
    if (predictions)
        *predictions = neap_argmax(logits, .axes = NEAP_AXES(-1));
    return is_healthy(logits.ctx) ? cross_entropy(resolve(logits, NULL), labels, reduction)
                                  : NEAP_NONE;
}

static neap_tensor linear_cross_entropy(const struct tensor *const *inputs, struct labels labels,
                                        const neap_linear_cross_entropy_options *options,
                                        neap_tensor *predictions) {
    neap_ctx *ctx = inputs[X]->ctx;
    if (!check_linear(inputs[X], inputs[WEIGHT], inputs[BIAS]))
        return NEAP_NONE;
    neap_shape logits = inputs[X]->shape;
    logits.dims[logits.rank - 1] = inputs[WEIGHT]->shape.dims[0];
    if (options->chunk_rows < 0)
        fail_op(ctx, NEAP_ERROR_ARGUMENT, "cannot take chunks of %" PRId64 " rows",
                options->chunk_rows);
    if (!prepare_labels(&labels, inputs[X], logits) || !check_reduction(ctx, options->reduction))
        return NEAP_NONE;
    if (pager_is_streaming(ctx)) { /* an output layer needs as much room as a block */
        pager_wish(ctx, inputs[WEIGHT]->buffer);
        pager_turn(ctx);
    }
    int64_t rows = labels.targets->count, usual = default_logit_rows(inputs[WEIGHT]);
    if (rows == 0 || (!options->chunk_rows && rows <= logit_rows(inputs[WEIGHT], MOST_LOGITS) &&
                      needs_gradient(inputs[WEIGHT])))
        return at_once(inputs, labels, options->reduction, predictions);
    return in_chunks(inputs, labels, options->reduction,
                     options->chunk_rows ? options->chunk_rows : usual, predictions);
}

neap_tensor neap_linear_cross_entropy_with(neap_tensor x, neap_tensor weight, neap_tensor bias,
                                           neap_tensor targets,
                                           const neap_linear_cross_entropy_options *given) {
    struct call call = {.op = "linear_cross_entropy", .applies_weights = true};
    const struct tensor *inputs[INPUT_COUNT];
    inputs[X] = call_operand(&call, x);
    inputs[WEIGHT] = call_weight_operand(&call, weight);
    inputs[BIAS] = call_optional(&call, bias);
    struct labels labels = {.targets = call_operand(&call, targets)};
    neap_linear_cross_entropy_options options;
    read_linear_cross_entropy_options(call.ctx, given, &options);
    labels.class_weights = call_optional(&call, options.class_weights);
    labels.ignore_index = options.ignore_index;
    labels.smoothing = options.label_smoothing;

    neap_tensor results[2] = {NEAP_NONE, NEAP_NONE};
    int count = options.predictions ? 2 : 1;
    if (call_begin(&call))
        results[0] = linear_cross_entropy(inputs, labels, &options, count > 1 ? &results[1] : NULL);
    struct tensor *tensors[2] = {NULL, NULL};
    for (int i = 0; i < count && is_healthy(call.ctx); i++)
        tensors[i] = resolve(results[i], call.op);
    call_end_many(&call, tensors, count, results);
    if (options.predictions)
        *options.predictions = results[1];
    return results[0];
}
