/* Layers that add branches to streams: the half-residual, the coupling and the affine coupling. In
 * a stack the first two become half blocks. Their functions here serve everywhere else. */
#include "layers/sequential.h"
#include "neap/ops.h"
#include "reversible/plan.h"
#include "reversible/rearrange.h"
#include "tensor/call.h"
#include "tensor/options.h"

DEFINE_OPTIONS(half_residual, NEAP_HALF_RESIDUAL_OPTIONS)
DEFINE_OPTIONS(coupling, NEAP_COUPLING_OPTIONS)
DEFINE_OPTIONS(affine_coupling, NEAP_AFFINE_COUPLING_OPTIONS)

enum { A, B, PAIR };

/* The children's side tensors and independence, between `streams` inputs and as many outputs. */
static struct signature around_branches(const neap_layer *layer, int streams) {
    struct signature signature = sequential_signature(layer);
    signature.inputs = signature.outputs = streams;
    return signature;
}

static bool check_branches(const neap_layer *layer, int count, const char *which, int most_inputs) {
    if (layer->child_count != count)
        return fail_at(layer->ctx, layer->path, NEAP_ERROR_ARGUMENT, "%s needs %s, but has %d",
                       layer->type->name, which, layer->child_count);
    for (int i = 0; i < count; i++) {
        struct signature branch = layer_signature(layer->children[i]);
        if (branch.inputs < 1 || branch.inputs > most_inputs || branch.outputs != 1)
            return fail_at(
                layer->ctx, layer->children[i]->path, NEAP_ERROR_SHAPE,
                "this branch may have one output and up to %d input%s, besides side ones, "
                "but has %d and %d",
                most_inputs, most_inputs == 1 ? "" : "s", branch.outputs, branch.inputs);
    }
    return true;
}

/* The branch's output, which must suit `target`. */
static neap_tensor call_branch(neap_layer *branch, const neap_tensor *sources, neap_tensor target,
                               struct sides *sides) {
    neap_tensor floats[NEAP_MAX_PORTS], output;
    for (int i = 0; i < layer_signature(branch).inputs; i++)
        floats[i] = handle_of(read_if_stream(resolve(sources[i], "a branch")));
    child_call(branch, floats, sides, &output);
    if (is_healthy(branch->ctx))
        check_branch_output(branch, resolve(output, "a branch"), resolve(target, "a branch"));
    return output;
}

static void plan_half(struct plan *plan, neap_layer *branch, const struct placement *inside,
                      int target, int first_source) {
    struct block *block = plan_block(plan, BLOCK_HALF, branch, inside);
    if (block) {
        block->target = target;
        block->first_source = first_source;
    }
}

static struct signature half_residual_signature(const neap_layer *layer) {
    const int *streams = layer->data;
    struct signature signature = sequential_signature(layer);
    int needed = signature.inputs < NEAP_MAX_PORTS ? 1 + signature.inputs : NEAP_MAX_PORTS;
    signature.inputs = signature.outputs = *streams ? *streams : needed;
    return signature;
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

static void half_residual_forward(neap_layer *layer, const neap_tensor *inputs, int count,
                                  neap_tensor *outputs) {
    run_half_residual(layer, false, inputs, count, outputs);
}

static void half_residual_inverse(neap_layer *layer, const neap_tensor *inputs, int count,
                                  neap_tensor *outputs) {
    run_half_residual(layer, true, inputs, count, outputs);
}

static void plan_half_residual(struct plan *plan, neap_layer *layer,
                               const struct placement *caller) {
    struct placement inside = placement_inside(layer, caller);
    if (check_half_residual(layer))
        plan_half(plan, layer->children[0], &inside, A, B);
}

static const struct reversible_type half_residual_type = {
    {"half_residual", sizeof(int), half_residual_forward, half_residual_signature},
    half_residual_inverse,
    plan_half_residual};

neap_layer *neap_half_residual_with(neap_layer *parent, const char *name,
                                    const neap_half_residual_options *given) {
    neap_half_residual_options options;
    read_half_residual_options(neap_layer_context(parent), given, &options);
    if (options.streams != 0 && (options.streams < PAIR || options.streams > NEAP_MAX_PORTS))
        return layer_refuse(parent, name, "a half-residual has 2 to %d streams, got %d",
                            NEAP_MAX_PORTS, options.streams);
    neap_layer *layer = reversible_new(parent, name, &half_residual_type);
    if (layer)
        *(int *)layer->data = options.streams;
    return layer;
}

static int split_axis_of(const neap_layer *coupling) {
    return *(const int *)coupling->data;
}

static struct signature coupling_signature(const neap_layer *layer) {
    int axis = split_axis_of(layer);
    struct signature signature = around_branches(layer, axis == NEAP_NO_AXIS ? PAIR : 1);
    if (axis != NEAP_NO_AXIS && independence_along(axis) < signature.independent)
        signature.independent = independence_along(axis);
    return signature;
}

static bool check_coupling(const neap_layer *layer) {
    return check_branches(layer, PAIR, "two branches, f and g", 1);
}

static void split_halves(neap_layer *layer, const neap_tensor *inputs, int count,
                         neap_tensor *outputs) {
    neap_split(inputs[0], split_axis_of(layer), NULL, PAIR, outputs);
}

static void join_halves(neap_layer *layer, const neap_tensor *inputs, int count,
                        neap_tensor *outputs) {
    outputs[0] = neap_concatenate(inputs, PAIR, split_axis_of(layer));
}

static void run_coupling(neap_layer *layer, bool is_inverse, const neap_tensor *inputs, int count,
                         neap_tensor *outputs) {
    if (!check_coupling(layer))
        return;
    int width = coupling_signature(layer).inputs;
    struct sides sides = sides_of(inputs, count, width);
    neap_tensor pair[PAIR] = {inputs[A], inputs[B]};
    if (width == 1)
        split_halves(layer, inputs, 1, pair);
    for (int step = 0; step < PAIR && is_healthy(layer->ctx); step++) {
        int target = is_inverse ? B - step : step;
        neap_tensor delta =
            call_branch(layer->children[target], &pair[B - target], pair[target], &sides);
        pair[target] = (is_inverse ? neap_sub : neap_add)(pair[target], delta);
    }
    if (width == 1)
        join_halves(layer, pair, PAIR, outputs);
    else
        memcpy(outputs, pair, sizeof pair);
    if (!is_inverse)
        sides_finish(&sides, outputs, width);
}

static void coupling_forward(neap_layer *layer, const neap_tensor *inputs, int count,
                             neap_tensor *outputs) {
    run_coupling(layer, false, inputs, count, outputs);
}

static void coupling_inverse(neap_layer *layer, const neap_tensor *inputs, int count,
                             neap_tensor *outputs) {
    run_coupling(layer, true, inputs, count, outputs);
}

/* A run of couplings along one axis splits once and joins once. */
static void plan_split(struct plan *plan, neap_layer *layer) {
    const struct block *last = plan->count > 0 ? &plan->blocks[plan->count - 1] : NULL;
    if (last && last->forward == join_halves && split_axis_of(last->layer) == split_axis_of(layer))
        plan->count--;
    else
        plan_rearrangement(plan, layer, split_halves, join_halves, 1, PAIR);
}

static void plan_coupling(struct plan *plan, neap_layer *layer, const struct placement *caller) {
    if (!check_coupling(layer))
        return;
    struct placement inside = placement_inside(layer, caller);
    bool splits = split_axis_of(layer) != NEAP_NO_AXIS;
    if (splits)
        plan_split(plan, layer);
    plan_half(plan, layer->children[0], &inside, A, B);
    plan_half(plan, layer->children[1], &inside, B, A);
    if (splits)
        plan_rearrangement(plan, layer, join_halves, split_halves, PAIR, 1);
}

static const struct reversible_type coupling_type = {
    {"coupling", sizeof(int), coupling_forward, coupling_signature},
    coupling_inverse,
    plan_coupling};

neap_layer *neap_coupling_with(neap_layer *parent, const char *name,
                               const neap_coupling_options *given) {
    neap_coupling_options options;
    read_coupling_options(neap_layer_context(parent), given, &options);
    neap_layer *layer = reversible_new(parent, name, &coupling_type);
    if (layer)
        *(int *)layer->data = options.split_axis;
    return layer;
}

/* The log-determinant adds to the first side output of the branches, if they have any. */
static struct signature affine_signature(const neap_layer *layer) {
    struct signature signature = around_branches(layer, PAIR);
    signature.side_outputs = signature.side_outputs > 0 ? signature.side_outputs : 1;
    signature.independent = NEAP_INDEPENDENT_NOTHING;
    return signature;
}

static neap_tensor sum_per_example(neap_tensor x) {
    neap_axes after_batch = {0};
    for (int axis = 1; axis < neap_rank(x); axis++)
        after_batch.at[after_batch.count++] = axis;
    return after_batch.count > 0 ? neap_sum(x, .axes = after_batch) : x;
}

static void run_affine(neap_layer *layer, bool is_inverse, const neap_tensor *inputs, int count,
                       neap_tensor *outputs) {
    if (!check_branches(layer, PAIR, "two branches, s and t", 1))
        return;
    struct sides sides = sides_of(inputs, count, PAIR);
    neap_tensor log_scale = call_branch(layer->children[0], inputs + B, inputs[A], &sides);
    neap_tensor shift = call_branch(layer->children[1], inputs + B, inputs[A], &sides);
    outputs[B] = inputs[B];
    if (is_inverse) {
        outputs[A] = neap_mul(neap_sub(inputs[A], shift), neap_exp(neap_neg(log_scale)));
        return;
    }
    outputs[A] = neap_add(neap_mul(inputs[A], neap_exp(log_scale)), shift);
    sides_add_output(&sides, 0, sum_per_example(log_scale));
    sides_finish(&sides, outputs, PAIR);
}

static void affine_forward(neap_layer *layer, const neap_tensor *inputs, int count,
                           neap_tensor *outputs) {
    run_affine(layer, false, inputs, count, outputs);
}

static void affine_inverse(neap_layer *layer, const neap_tensor *inputs, int count,
                           neap_tensor *outputs) {
    run_affine(layer, true, inputs, count, outputs);
}

static void plan_affine(struct plan *plan, neap_layer *layer, const struct placement *caller) {
    plan_custom(plan, layer, caller, *(const double *)layer->data, NULL);
}

static const struct reversible_type affine_type = {
    {"affine_coupling", sizeof(double), affine_forward, affine_signature},
    affine_inverse,
    plan_affine};

neap_layer *neap_affine_coupling_with(neap_layer *parent, const char *name,
                                      const neap_affine_coupling_options *given) {
    neap_affine_coupling_options options;
    read_affine_coupling_options(neap_layer_context(parent), given, &options);
    if (!(options.tolerance > 0 && isfinite(options.tolerance)))
        return layer_refuse(parent, name,
                            "an affine coupling is not exact, so its tolerance must be finite and "
                            "above 0, got %g",
                            options.tolerance);
    neap_layer *layer = reversible_new(parent, name, &affine_type);
    if (layer)
        *(double *)layer->data = options.tolerance;
    return layer;
}
