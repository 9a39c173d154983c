/* Moving averages of weights, held in a tree of modules that mirrors the model. */
#include "layers/average.h"

#include "layers/tree/tree.h"
#include "runtime/options.h"
#include "tensor/call.h"
#include "tensor/compute.h"
#include "tensor/values.h"

#include <limits.h>
#include <stdlib.h>

DEFINE_OPTIONS(moving_average, NEAP_MOVING_AVERAGE_OPTIONS)

/* The count of updates is the layer's setting. */
struct average {
    neap_layer *model;
    double decay;
    struct tracked swaps;
};

static const struct layer_type average_type = {.name = "moving_average",
                                               .data_bytes = sizeof(struct average)};

static void mirror(neap_layer *copy, const neap_layer *model) {
    for (int i = 0; i < model->member_count; i++)
        if (model->members[i].is_parameter)
            neap_state(copy, model->members[i].name, handle_of(model->members[i].tensor));
    for (int i = 0; copy && i < model->child_count; i++)
        if (neap_parameter_count(model->children[i]) > 0)
            mirror(neap_module(copy, model->children[i]->name), model->children[i]);
}

neap_layer *neap_moving_average_with(neap_layer *parent, const char *name, neap_layer *model,
                                     const neap_moving_average_options *given) {
    neap_moving_average_options options;
    read_moving_average_options(neap_layer_context(parent), given, &options);
    if (!(options.decay >= 0 && options.decay <= 1))
        return layer_refuse(parent, name, "the decay must be from 0 to 1, got %g", options.decay);
    if (!model || model->ctx != neap_layer_context(parent) || layer_is_within(parent, model))
        return layer_refuse(parent, name,
                            "a moving average needs a model in the same context, and must lie "
                            "outside it");
    neap_layer *layer = layer_new(parent, name, &average_type);
    if (!layer)
        return NULL;
    *(struct average *)layer->data = (struct average){.model = model, .decay = options.decay};
    layer->settings_bytes = offsetof(struct average, swaps);
    layer->setting = (struct setting){.name = "updates", .high = INT_MAX};
    mirror(layer, model);
    return layer_finish(layer);
}

struct pair {
    struct tensor *mean, *weight;
};

struct pairing {
    const neap_layer *model;
    struct pair *pairs;
    size_t count;
    const struct tensor *largest;
};

static void add_pair(struct pairing *pairing, struct pair pair) {
    struct pair *pairs = host_grow(pair.mean->ctx, pairing->pairs, pairing->count, sizeof pair);
    if (!pairs)
        return;
    pairing->pairs = pairs;
    pairs[pairing->count++] = pair;
    if (!pairing->largest || pair.mean->count > pairing->largest->count)
        pairing->largest = pair.mean;
}

static void find_pair(const char *name, neap_tensor mean, bool is_parameter, void *user) {
    struct pairing *pairing = user;
    struct call call = {.op = average_type.name};
    struct pair pair = {.mean = call_operand(&call, mean)};
    pair.weight = call_operand(&call, neap_weight(pairing->model, name));
    if (call_begin(&call) && require_shape(pair.weight, pair.mean->shape, "a weight"))
        add_pair(pairing, pair);
    call_end_status(&call);
}

/* `spare` has the pair's shape. */
typedef void pair_change(struct pair pair, struct tensor *spare, double share);

/* In this form the average of a frozen weight keeps its bits. */
static void blend(struct pair pair, struct tensor *spare, double share) {
    if (share >= 1) {
        tensor_assign(pair.mean, pair.weight);
        return;
    }
    tensor_evaluate(spare,
                    (struct expression){.op = POINTWISE_sub, .x = pair.weight, .y = pair.mean});
    tensor_evaluate(spare, (struct expression){.op = POINTWISE_mul_scalar, .p = share, .x = spare});
    tensor_assign(pair.mean, tensor_add_into(spare, pair.mean));
}

static void exchange(struct pair pair, struct tensor *spare, double share) {
    tensor_copy_into(spare, pair.weight);
    tensor_assign(pair.weight, pair.mean);
    tensor_assign(pair.mean, spare);
}

/* Changes every pair or none: all that can fail comes before the first change. */
static bool change_all(const neap_layer *average, pair_change *change, double share) {
    struct pairing pairing = {.model = ((const struct average *)average->data)->model};
    neap_visit(average, find_pair, &pairing);
    struct call call = {.op = average_type.name, .ctx = average->ctx};
    const struct tensor *room = call_begin(&call) ? tensor_like(pairing.largest) : NULL;
    for (size_t i = 0; room && i < pairing.count && is_healthy(average->ctx); i++) {
        struct tensor spare = *pairing.pairs[i].mean;
        spare.buffer = room->buffer;
        pager_turn(average->ctx);
        change(pairing.pairs[i], &spare, share);
    }
    free(pairing.pairs);
    return call_end_status(&call) == NEAP_OK;
}

bool is_swapped_average(const neap_layer *layer) {
    return layer->type == &average_type &&
           tracked_get(layer->ctx, &((const struct average *)layer->data)->swaps) % 2 == 1;
}

/* NULL after an error. */
static struct average *average_of(const neap_layer *layer) {
    if (layer_healthy_context(layer) && layer->type != &average_type)
        fail_at(layer->ctx, layer->path, NEAP_ERROR_ARGUMENT, "a %s is not a moving average",
                layer->type->name);
    return layer_healthy_context(layer) ? layer->data : NULL;
}

static neap_status status_of(const neap_layer *layer) {
    return layer ? neap_error(layer->ctx) : NEAP_ERROR_ARGUMENT;
}

neap_status neap_update_average(neap_layer *average) {
    const struct average *self = average_of(average);
    if (self && is_swapped_average(average))
        fail_at(average->ctx, average->path, NEAP_ERROR_ARGUMENT,
                "the model holds the average: call neap_swap_average again before an update");
    if (!self || is_swapped_average(average))
        return status_of(average);
    /* The newest of n terms has 1 / (1 + decay + .. + decay^(n - 1)) of their weight. */
    int64_t updates = tracked_get(average->ctx, &average->setting.value);
    double terms = (double)updates + 1;
    double share = self->decay < 1 ? (1 - self->decay) / (1 - pow(self->decay, terms)) : 1 / terms;
    if (change_all(average, blend, share))
        tracked_set(average->ctx, &average->setting.value, updates + (updates < INT_MAX));
    return status_of(average);
}

neap_status neap_swap_average(neap_layer *average) {
    struct average *self = average_of(average);
    if (self && change_all(average, exchange, 0))
        tracked_set(average->ctx, &self->swaps, tracked_get(average->ctx, &self->swaps) + 1);
    return status_of(average);
}
