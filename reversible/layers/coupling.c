/* The exact layers that add branches to streams: the half-residual and the coupling. In a stack
 * they become additive blocks. Their functions here serve everywhere else. */
#include "neap/ops.h"
#include "reversible/engine/block_list.h"
#include "reversible/layers/branches.h"
#include "reversible/layers/halves.h"
#include "runtime/options.h"

DEFINE_OPTIONS(half_residual, NEAP_HALF_RESIDUAL_OPTIONS)
DEFINE_OPTIONS(coupling, NEAP_COUPLING_OPTIONS)

static void list_half(struct block_list *list, neap_layer *branch, const struct placement *inside,
                      int target, int first_source) {
    struct block *block = block_list_add(list, &additive_block, branch, inside);
    if (block) {
        block->target = target;
        block->first_source = first_source;
    }
}

static struct signature half_residual_signature(const neap_layer *layer) {
    return around_branch(layer, *(const int *)layer->data);
}

static bool check_half_residual(const neap_layer *layer) {
    return check_branches(layer, 1, "one branch", half_residual_signature(layer).inputs - 1);
}

static void run_half_residual(neap_layer *layer, bool is_inverse, const neap_tensor *inputs,
                              int count, neap_tensor *outputs) {
    if (!check_half_residual(layer))
        return;
    int streams = half_residual_signature(layer).inputs;
    struct sides sides = sides_of(inputs, count, streams);
    neap_tensor delta = call_branch(layer->children[0], inputs + B, inputs[A], &sides);
    memcpy(outputs, inputs, (size_t)streams * sizeof *outputs);
    outputs[A] = (is_inverse ? neap_sub : neap_add)(inputs[A], delta);
    if (!is_inverse)
        sides_finish(&sides, outputs, streams);
}

DEFINE_DIRECTIONS(run_half_residual)

static void list_half_residual(struct block_list *list, neap_layer *layer,
                               const struct placement *caller) {
    struct placement inside = placement_inside(layer, caller);
    if (check_half_residual(layer))
        list_half(list, layer->children[0], &inside, A, B);
}

static const struct reversible_type half_residual_type = {
    {.name = "half_residual",
     .data_bytes = sizeof(int),
     .forward = run_half_residual_forward,
     .derive_signature = half_residual_signature,
     .inverse = run_half_residual_inverse},
    list_half_residual};

neap_layer *neap_half_residual_with(neap_layer *parent, const char *name,
                                    const neap_half_residual_options *given) {
    neap_half_residual_options options;
    read_half_residual_options(neap_layer_context(parent), given, &options);
    check_streams(parent, name, options.streams);
    neap_layer *layer = layer_new(parent, name, &half_residual_type.base);
    if (layer)
        *(int *)layer->data = options.streams;
    return layer;
}

static int split_axis_of(const neap_layer *coupling) {
    return *(const int *)coupling->data;
}

static struct signature coupling_signature(const neap_layer *layer) {
    return halves_signature(around_branches(layer, PAIR), split_axis_of(layer));
}

static bool check_coupling(const neap_layer *layer) {
    return check_branches(layer, PAIR, "two branches, f and g", 1);
}

static void run_coupling(neap_layer *layer, bool is_inverse, const neap_tensor *inputs, int count,
                         neap_tensor *outputs) {
    if (!check_coupling(layer))
        return;
    int width = coupling_signature(layer).inputs;
    struct sides sides = sides_of(inputs, count, width);
    neap_tensor pair[PAIR];
    take_halves(split_axis_of(layer), inputs, pair);
    for (int step = 0; step < PAIR && is_healthy(layer->ctx); step++) {
        int target = is_inverse ? B - step : step;
        neap_tensor delta =
            call_branch(layer->children[target], &pair[B - target], pair[target], &sides);
        pair[target] = (is_inverse ? neap_sub : neap_add)(pair[target], delta);
    }
    give_halves(split_axis_of(layer), pair, outputs);
    if (!is_inverse)
        sides_finish(&sides, outputs, width);
}

DEFINE_DIRECTIONS(run_coupling)

static void list_coupling(struct block_list *list, neap_layer *layer,
                          const struct placement *caller) {
    if (!check_coupling(layer))
        return;
    struct placement inside = placement_inside(layer, caller);
    list_split(list, layer, split_axis_of(layer));
    list_half(list, layer->children[0], &inside, A, B);
    list_half(list, layer->children[1], &inside, B, A);
    list_join(list, layer, split_axis_of(layer));
}

static const struct coupling_type coupling_type = {{{.name = "coupling",
                                                     .data_bytes = sizeof(int),
                                                     .forward = run_coupling_forward,
                                                     .derive_signature = coupling_signature,
                                                     .inverse = run_coupling_inverse},
                                                    list_coupling},
                                                   split_axis_of};

neap_layer *neap_coupling_with(neap_layer *parent, const char *name,
                               const neap_coupling_options *given) {
    neap_coupling_options options;
    read_coupling_options(neap_layer_context(parent), given, &options);
    neap_layer *layer = layer_new(parent, name, &coupling_type.base.base);
    if (layer)
        *(int *)layer->data = options.split_axis;
    return layer;
}
