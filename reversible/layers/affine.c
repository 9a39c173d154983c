/* The affine coupling. */
#include "neap/ops.h"
#include "reversible/layers/halves.h"
#include "reversible/layers/scaling.h"
#include "runtime/options.h"
#include "tensor/handle.h"

#include <math.h>

DEFINE_OPTIONS(affine_coupling, NEAP_AFFINE_COUPLING_OPTIONS)

struct affine {
    struct scaler scaler;
    double clamp;
    int split_axis;
};

static int split_axis_of(const neap_layer *layer) {
    return ((const struct affine *)layer->data)->split_axis;
}

static struct signature derive_signature(const neap_layer *layer) {
    return halves_signature(scaler_signature(layer, around_branches(layer, PAIR)),
                            split_axis_of(layer));
}

static bool check(const neap_layer *layer) {
    if (layer->child_count != 1)
        return check_branches(layer, PAIR, "two branches, s and t, or one trunk", 1);
    struct signature trunk = layer_signature(layer->children[0]);
    return (trunk.inputs == 1 && trunk.outputs == PAIR) || check_branches(layer, 1, "a trunk", 1);
}

static void call_trunk(neap_layer *layer, neap_tensor a, const neap_tensor *b, struct sides *sides,
                       neap_tensor both[PAIR]) {
    neap_layer *trunk = layer->children[0];
    int axis = split_axis_of(layer);
    call_on_floats(trunk, b, sides, both);
    if (layer_signature(trunk).outputs == 1)
        neap_split(both[0], axis == NEAP_NO_AXIS ? -1 : axis, NULL, PAIR, both);
    for (int i = 0; i < PAIR && is_healthy(layer->ctx); i++)
        check_branch_output(trunk, resolve(both[i], "a trunk"), resolve(a, "a trunk"));
}

static void find_terms(neap_layer *layer, neap_tensor a, const neap_tensor *b, struct sides *sides,
                       neap_tensor *terms) {
    double clamp = ((const struct affine *)layer->data)->clamp;
    neap_tensor both[PAIR] = {0};
    if (layer->child_count == 1)
        call_trunk(layer, a, b, sides, both);
    for (int i = 0; layer->child_count == PAIR && i < PAIR; i++)
        both[i] = call_branch(layer->children[i], b, a, sides);
    terms[TERM_LOG_FACTOR] =
        clamp > 0 ? neap_mul_scalar(neap_tanh(neap_mul_scalar(both[0], 1 / clamp)), clamp)
                  : both[0];
    terms[TERM_FACTOR] = neap_exp(terms[TERM_LOG_FACTOR]);
    terms[TERM_SHIFT] = both[1];
}

static void run(neap_layer *layer, bool is_inverse, const neap_tensor *inputs, int count,
                neap_tensor *outputs) {
    if (!check(layer))
        return;
    int width = derive_signature(layer).inputs;
    struct sides sides = sides_of(inputs, count, width);
    neap_tensor pair[PAIR];
    take_halves(split_axis_of(layer), inputs, pair);
    run_scaler(layer, is_inverse, pair, &sides);
    give_halves(split_axis_of(layer), pair, outputs);
    if (!is_inverse)
        sides_finish(&sides, outputs, width);
}

DEFINE_DIRECTIONS(run)

static void list_blocks(struct block_list *list, neap_layer *layer,
                        const struct placement *caller) {
    if (!check(layer))
        return;
    list_split(list, layer, split_axis_of(layer));
    list_scaler(list, layer, caller, 1);
    /* Chunks of rows would lose the axis that a trunk's output is split along. */
    if (is_healthy(list->ctx) && layer->child_count == 1)
        list->blocks[list->count - 1].signature.independent = derive_signature(layer).independent;
    list_join(list, layer, split_axis_of(layer));
}

static const struct coupling_type type = {{{.name = "affine_coupling",
                                            .data_bytes = sizeof(struct affine),
                                            .forward = run_forward,
                                            .derive_signature = derive_signature,
                                            .inverse = run_inverse},
                                           list_blocks},
                                          split_axis_of};

neap_layer *neap_affine_coupling_with(neap_layer *parent, const char *name,
                                      const neap_affine_coupling_options *given) {
    enum { MOST_CLAMP = 16 };
    const double leeway = 1 - 1e-4; /* for the rounding of tanh and exp */
    neap_affine_coupling_options options;
    read_affine_coupling_options(neap_layer_context(parent), given, &options);
    if (!(options.clamp >= 0 && options.clamp <= MOST_CLAMP))
        return layer_refuse(parent, name, "the clamp must be from 0 to %d, got %g", MOST_CLAMP,
                            options.clamp);
    double least = options.clamp > 0 ? exp(-options.clamp) * leeway : options.least_factor;
    check_least_factor(parent, name, least);
    neap_layer *layer = layer_new(parent, name, &type.base.base);
    if (layer)
        *(struct affine *)layer->data =
            (struct affine){{find_terms, {.least = least, .has_log_determinant = true}},
                            options.clamp,
                            options.split_axis};
    return layer;
}
