/* Weights the parts of a batch by their denominators. */
#include "train/weighting.h"

#include "autodiff/variable.h"
#include "layers/tree/tree.h"
#include "tensor/call.h"
#include "tensor/compute.h"
#include "tensor/view.h"

/* Means past this many share the last place. */
enum { MOST_MEANS = 8 };

/* Places in the sums, which are f64. D is the first mean's denominator, and E is each mean's. All
 * before the estimate are summed over the ranks. */
enum {
    SUM_OF_LOSSES,                          /* D * loss */
    SUM_OF_DENOMINATORS,                    /* E */
    SUM_OF_SQUARES = 1 + MOST_MEANS,        /* E * E / D */
    ESTIMATE = SUM_OF_SQUARES + MOST_MEANS, /* of the sum of D, from the first part */
    SUM_COUNT
};

/* Each example adds this to a denominator, so that a batch without targets has no 0 / 0. */
#define LEAST_WEIGHT 0x1p-100

/* Of a squared relative spread, which the rounding of f32 denominators stays far below. */
#define TOLERANCE 1e-10

struct tensor *weighting_new_sums(neap_ctx *ctx) {
    return tensor_new_of_kind(ctx, NEAP_F64, NEAP_SHAPE(SUM_COUNT), NEAP_MEMORY_WORKSPACE);
}

static struct tensor *places(const struct tensor *x, int first, int count) {
    return tensor_slice(x, 0, first, count);
}

static struct tensor *times(const struct tensor *x, const struct tensor *y) {
    return x && y ? tensor_combine(POINTWISE_mul, x, y) : NULL;
}

static struct tensor *over(const struct tensor *x, const struct tensor *y) {
    return x && y ? tensor_combine(POINTWISE_div, x, y) : NULL;
}

static struct tensor *as_f64(const struct tensor *scalar) {
    return tensor_reshape(tensor_cast(scalar, NEAP_F64), NEAP_SHAPE(1));
}

/* One for each mean, and then the count of examples if anything else in the loss is theirs. */
static struct tensor *denominators_of(const struct part *part) {
    bool has_other_terms = denominators_keep_used(part->denominators, part->loss);
    int means = part->denominators->count, count = means + (has_other_terms || means == 0);
    neap_ctx *ctx = part->loss->ctx;
    struct tensor *all =
        tensor_full(ctx, NEAP_F64, NEAP_SHAPE(count < MOST_MEANS ? count : MOST_MEANS),
                    (double)part->count * LEAST_WEIGHT);
    for (int i = 0; i < count; i++)
        tensor_add_into(places(all, i < MOST_MEANS ? i : MOST_MEANS - 1, 1),
                        i < means ? as_f64(part->denominators->at[i].value)
                                  : tensor_full(ctx, NEAP_F64, NEAP_SHAPE(1), (double)part->count));
    return all;
}

static void add_part(struct tensor *sums, const struct part *part, const struct tensor *each) {
    const struct tensor *first = places(each, 0, 1);
    int count = (int)each->count;
    tensor_add_into(places(sums, SUM_OF_LOSSES, 1), times(as_f64(part->loss), first));
    tensor_add_into(places(sums, SUM_OF_DENOMINATORS, count), each);
    if (count > 1)
        tensor_add_into(places(sums, SUM_OF_SQUARES, count), over(times(each, each), first));
    if (!part->is_first)
        return;
    int64_t terms = part->denominators->count > 0 ? part->denominators->at[0].terms : 0;
    double per_example = terms > 0 ? (double)terms / (double)part->count : 1;
    tensor_fill(places(sums, ESTIMATE, 1), per_example * (double)part->total);
}

static void require_ones(const struct tensor *x, const char *complaint) {
    const struct tensor *ones = x ? tensor_fill(tensor_like(x), 1) : NULL;
    if (ones)
        launch_verify(
            x->ctx, &(struct verify_args){.code = FAULT_ARGUMENT,
                                          .dtype = NEAP_F64,
                                          .count = x->count,
                                          .tolerance = TOLERANCE,
                                          .expected = tensor_data(ones),
                                          .actual = tensor_data(x),
                                          .fault = {fault_target(x->ctx).record, {"", complaint}}});
}

/* One weight for each part serves several means only if E / D is the same in all parts. That is
 * the case of equality in the Cauchy-Schwarz inequality. */
static void require_proportion(const struct tensor *sums, int count) {
    const struct tensor *totals = places(sums, SUM_OF_DENOMINATORS, count);
    require_ones(over(times(places(sums, SUM_OF_SQUARES, count), places(totals, 0, 1)),
                      times(totals, totals)),
                 "the loss adds means whose denominators are in other proportions in each part of "
                 "the batch, so no weighting of the parts gives the batch's gradient: use "
                 "NEAP_REDUCE_SUM, and divide each sum by its mean count for a part");
}

struct rescaling {
    const neap_optim *optim;
    const struct tensor *factor;
};

/* Parameters of other optimizers have their gradients from these parts too. */
static void rescale_layer(neap_layer *layer, void *user) {
    const struct rescaling *rescaling = user;
    int scope = scope_open(layer->ctx, false);
    for (int i = 0; i < layer->member_count; i++) {
        struct node *variable = node_of(layer->members[i].tensor);
        if (variable && variable_trainer(variable) == rescaling->optim)
            variable_scale_gradient(variable, rescaling->factor);
    }
    scope_close(layer->ctx, scope);
}

static bool has_earlier_gradient(const neap_optim *optim) {
    for (int i = 0; i < optim->parameter_count; i++) {
        const struct node *variable = node_of(optim->parameters[i].weight);
        if (variable_has_gradient(variable) && variable_trainer(variable) != optim)
            return true;
    }
    return false;
}

static void rescale_gradients(const neap_optim *optim, const struct tensor *factor) {
    neap_ctx *ctx = optim->ctx;
    if (has_earlier_gradient(optim))
        require_ones(factor, "gradients from before the batch are mixed with its parts', which "
                             "must now be weighted by their targets: update or zero them first");
    struct rescaling rescaling = {optim,
                                  tensor_reshape(tensor_cast(factor, ctx->dtype), (neap_shape){0})};
    if (is_healthy(ctx))
        layer_walk(tree_of(ctx)->root, rescale_layer, &rescaling);
}

/* Returns the sum of D. */
static struct tensor *finish_batch(neap_optim *optim, const struct part *part, int count) {
    struct tensor *sums = trainer_of(optim)->sums, *total = places(sums, SUM_OF_DENOMINATORS, 1);
    exchange_sum(trainer_of(optim)->exchange, places(sums, 0, ESTIMATE));
    if (count > 1)
        require_proportion(sums, count);
    if (!part->is_first)
        rescale_gradients(optim, over(places(sums, ESTIMATE, 1), total));
    const struct tensor *mean = over(places(sums, SUM_OF_LOSSES, 1), total);
    if (is_healthy(optim->ctx))
        tensor_download(&trainer_of(optim)->mean_loss, mean);
    return total;
}

static struct tensor *weigh(neap_optim *optim, const struct part *part) {
    if (part->is_first)
        tensor_fill(trainer_of(optim)->sums, 0);
    const struct tensor *each = part->loss ? denominators_of(part) : NULL;
    if (each)
        add_part(trainer_of(optim)->sums, part, each);
    const struct tensor *total = part->is_last
                                     ? finish_batch(optim, part, each ? (int)each->count : 0)
                                     : places(trainer_of(optim)->sums, ESTIMATE, 1);
    const struct tensor *share = over(places(each, 0, 1), total);
    return share && part->loss
               ? tensor_reshape(tensor_cast(share, part->loss->dtype), part->loss->shape)
               : NULL;
}

struct tensor *weigh_part(neap_optim *optim, const struct part *part) {
    struct call call = {.op = "train_step", .ctx = optim->ctx};
    struct tensor *share = call_begin(&call) ? weigh(optim, part) : NULL;
    share = is_healthy(optim->ctx) ? share : NULL;
    call_end_keeping(&call, &share, share != NULL);
    return share;
}
