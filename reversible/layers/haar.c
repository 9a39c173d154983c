/* Haar downsampling. Along each axis it turns pairs by 45 degrees, and a turn is three shears, each
 * of which adds to one stream from another. So it is exact, and loses no bits. */
#include "neap/flows.h"

#include "neap/ops.h"
#include "reversible/layers/rearrange.h"
#include "reversible/layers/scaling.h"
#include "tensor/shape.h"

#include <math.h>

enum { FIRST_SPATIAL = 2, SHEARS = 3 };

/* Of the channels that are `apart` from each other. */
static neap_tensor turn_pairs(neap_tensor x, int64_t apart, bool is_inverse) {
    neap_shape shape = neap_shape_of(x);
    int64_t inner = apart * shape_span(shape, FIRST_SPATIAL, shape.rank);
    neap_tensor pair[PAIR];
    neap_split(
        neap_reshape(x, NEAP_SHAPE(shape.dims[0], shape.dims[1] / apart / PAIR, PAIR, inner)), 2,
        NULL, PAIR, pair);
    for (int i = 0; i < SHEARS; i++) {
        int target = i % PAIR;
        neap_tensor delta =
            neap_mul_scalar(pair[B - target], target == A ? M_SQRT2 - 1 : -M_SQRT1_2);
        pair[target] = (is_inverse ? neap_sub : neap_add)(pair[target], delta);
    }
    return neap_reshape(neap_concatenate(pair, PAIR, 2), shape);
}

static void run(neap_layer *layer, bool is_inverse, const neap_tensor *inputs, int count,
                neap_tensor *outputs) {
    /* Going back, the move is first made only to check the shape. */
    neap_tensor moved = move_space_to_depth(layer, inputs[0], PAIR, is_inverse);
    neap_tensor x = is_inverse ? inputs[0] : moved;
    int spatial = neap_rank(x) - FIRST_SPATIAL;
    for (int i = 0; i < spatial && is_healthy(layer->ctx); i++)
        x = turn_pairs(x, INT64_C(1) << (is_inverse ? spatial - 1 - i : i), is_inverse);
    outputs[0] = is_inverse ? move_space_to_depth(layer, x, PAIR, true) : x;
    if (!is_inverse && is_healthy(layer->ctx))
        outputs[1] = neap_zeros(layer->ctx, neap_dtype_of(x), NEAP_SHAPE(neap_dim(x, 0)));
}

DEFINE_DIRECTIONS(run)

static const struct reversible_type type = {
    {.name = "haar_downsample", .forward = run_forward, .inverse = run_inverse}, list_exact_layer};

neap_layer *neap_haar_downsample(neap_layer *parent, const char *name) {
    neap_layer *layer = rearranging_new(parent, name, &type, 1, 1, NEAP_INDEPENDENT_EXAMPLES);
    if (layer)
        layer->signature.side_outputs = 1;
    return layer;
}
