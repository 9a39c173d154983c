/* The affine coupling. Its inverse is not exact, so a stack runs it as a custom block. */
#include "neap/ops.h"
#include "reversible/engine/block_list.h"
#include "reversible/layers/branches.h"
#include "runtime/options.h"

#include <math.h>

DEFINE_OPTIONS(affine_coupling, NEAP_AFFINE_COUPLING_OPTIONS)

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

static void list_affine(struct block_list *list, neap_layer *layer,
                        const struct placement *caller) {
    block_list_add_custom(list, layer, caller, *(const double *)layer->data, NULL);
}

static const struct reversible_type affine_type = {{.name = "affine_coupling",
                                                    .data_bytes = sizeof(double),
                                                    .forward = affine_forward,
                                                    .derive_signature = affine_signature,
                                                    .inverse = affine_inverse},
                                                   list_affine};

neap_layer *neap_affine_coupling_with(neap_layer *parent, const char *name,
                                      const neap_affine_coupling_options *given) {
    neap_affine_coupling_options options;
    read_affine_coupling_options(neap_layer_context(parent), given, &options);
    if (!(options.tolerance > 0 && isfinite(options.tolerance)))
        return layer_refuse(parent, name,
                            "an affine coupling is not exact, so its tolerance must be finite and "
                            "above 0, got %g",
                            options.tolerance);
    neap_layer *layer = layer_new(parent, name, &affine_type.base);
    if (layer)
        *(double *)layer->data = options.tolerance;
    return layer;
}
