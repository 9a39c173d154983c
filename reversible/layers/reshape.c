/* Layers that rearrange each stream on its own: reshape, permute, space-to-depth and back. */
#include "reversible/layers/rearrange.h"

#include "neap/ops.h"

#include <inttypes.h>

enum { BATCH_AXIS, CHANNEL_AXIS, FIRST_SPATIAL_AXIS, MOST_SPATIAL_AXES = 3 };

/* One stream's move, in either direction, and what it needs to know. */
struct move {
    neap_tensor (*apply)(const neap_layer *layer, neap_tensor x, bool is_inverse);
    neap_shape ends[2];  /* reshape: the trailing axes before and after */
    neap_axes orders[2]; /* permute: forward and inverse */
    int64_t factor;      /* space-to-depth */
};

static void move_forward(neap_layer *layer, const neap_tensor *inputs, int count,
                         neap_tensor *outputs) {
    const struct move *move = layer->data;
    for (int i = 0; i < count; i++)
        outputs[i] = move->apply(layer, inputs[i], false);
}

static void move_inverse(neap_layer *layer, const neap_tensor *inputs, int count,
                         neap_tensor *outputs) {
    const struct move *move = layer->data;
    for (int i = 0; i < count; i++)
        outputs[i] = move->apply(layer, inputs[i], true);
}

#define MOVE_TYPE(title) \
    { {title, sizeof(struct move), move_forward, .inverse = move_inverse}, list_rearranging_layer }
static const struct reversible_type reshape_type = MOVE_TYPE("reshape"),
                                    permute_type = MOVE_TYPE("permute"),
                                    space_to_depth_type = MOVE_TYPE("space_to_depth"),
                                    depth_to_space_type = MOVE_TYPE("depth_to_space");

static neap_layer *moving_new(neap_layer *parent, const char *name,
                              const struct reversible_type *type, int streams,
                              neap_independence independent, struct move move) {
    neap_layer *layer = rearranging_new(parent, name, type, streams, streams, independent);
    if (layer)
        *(struct move *)layer->data = move;
    return layer;
}

static neap_tensor reshape(const neap_layer *layer, neap_tensor x, bool is_inverse) {
    const struct move *move = layer->data;
    neap_shape from = move->ends[is_inverse], to = move->ends[!is_inverse],
               shape = neap_shape_of(x);
    int kept = shape.rank - from.rank;
    if (kept < 0 ||
        memcmp(shape.dims + kept, from.dims, (size_t)from.rank * sizeof *from.dims) != 0 ||
        kept + to.rank > NEAP_MAX_RANK) {
        fail(layer->ctx, NEAP_ERROR_SHAPE,
             "reshape wants a stream that ends in %s, with room for %s in a rank of %d, got %s",
             SHAPE_TEXT(from), SHAPE_TEXT(to), NEAP_MAX_RANK, SHAPE_TEXT(shape));
        return failed_handle(layer->ctx);
    }
    shape.rank = kept + to.rank;
    memcpy(shape.dims + kept, to.dims, (size_t)to.rank * sizeof *to.dims);
    return neap_reshape(x, shape);
}

/* -1 unless the rank is valid, every dimension is at least 1, and their product fits. */
static int64_t checked_count(neap_shape shape) {
    int64_t count = shape.rank >= 0 && shape.rank <= NEAP_MAX_RANK ? 1 : -1;
    for (int axis = 0; count > 0 && axis < shape.rank; axis++)
        if (shape.dims[axis] < 1 || __builtin_mul_overflow(count, shape.dims[axis], &count))
            count = -1;
    return count;
}

neap_layer *neap_reversible_reshape(neap_layer *parent, const char *name, int streams,
                                    neap_shape from, neap_shape to) {
    if (checked_count(from) < 0 || checked_count(from) != checked_count(to))
        return layer_refuse(
            parent, name,
            "reshape cannot turn %s into %s: they need the same number of elements, "
            "and dimensions of at least 1",
            SHAPE_TEXT(from), SHAPE_TEXT(to));
    return moving_new(parent, name, &reshape_type, streams, NEAP_INDEPENDENT_NOTHING,
                      (struct move){.apply = reshape, .ends = {from, to}});
}

static neap_tensor permute(const neap_layer *layer, neap_tensor x, bool is_inverse) {
    const struct move *move = layer->data;
    return neap_permute(x, move->orders[is_inverse]);
}

static neap_axes inverse_of(neap_axes order) {
    neap_axes inverse = {.count = order.count};
    for (int i = 0; i < order.count; i++)
        inverse.at[order.at[i]] = i;
    return inverse;
}

neap_layer *neap_reversible_permute(neap_layer *parent, const char *name, int streams,
                                    neap_axes order) {
    bool is_valid = order.count >= 0 && order.count <= NEAP_MAX_RANK;
    unsigned seen = 0;
    for (int i = 0; is_valid && i < order.count; i++) {
        order.at[i] += order.at[i] < 0 ? order.count : 0;
        is_valid = order.at[i] >= 0 && order.at[i] < order.count && !(seen >> order.at[i] & 1);
        seen |= is_valid ? 1U << order.at[i] : 0;
    }
    if (!is_valid)
        return layer_refuse(parent, name, "permute wants each of its %d axes exactly once",
                            order.count);
    return moving_new(parent, name, &permute_type, streams,
                      order.at[0] == 0 ? NEAP_INDEPENDENT_EXAMPLES : NEAP_INDEPENDENT_NOTHING,
                      (struct move){.apply = permute, .orders = {order, inverse_of(order)}});
}

/* Both shapes of a stream, from either one. False if it does not divide. */
static bool find_shapes(neap_shape shape, int64_t factor, bool is_deep, neap_shape *wide,
                        neap_shape *deep) {
    *wide = *deep = shape;
    bool fits =
        shape.rank > FIRST_SPATIAL_AXIS && shape.rank <= FIRST_SPATIAL_AXIS + MOST_SPATIAL_AXES;
    for (int axis = FIRST_SPATIAL_AXIS; fits && axis < shape.rank; axis++) {
        int64_t *shrinks = is_deep ? &wide->dims[CHANNEL_AXIS] : &deep->dims[axis];
        int64_t *grows = is_deep ? &wide->dims[axis] : &deep->dims[CHANNEL_AXIS];
        fits = *shrinks % factor == 0 && !__builtin_mul_overflow(*grows, factor, grows);
        *shrinks /= factor;
    }
    return fits;
}

/* Cuts each spatial axis into (size / factor, factor), and moves the factors to the channels. */
neap_tensor move_space_to_depth(const neap_layer *layer, neap_tensor x, int64_t factor,
                                bool is_inverse) {
    neap_shape wide, deep;
    if (!find_shapes(neap_shape_of(x), factor, is_inverse, &wide, &deep)) {
        fail(layer->ctx, NEAP_ERROR_SHAPE,
             "%s wants [batch, channels] and 1 to 3 spatial axes, with %s that divide "
             "by %" PRId64 ", got %s",
             layer->type->name, is_inverse ? "channels" : "sizes", factor,
             SHAPE_TEXT(neap_shape_of(x)));
        return failed_handle(layer->ctx);
    }
    int spatial = wide.rank - FIRST_SPATIAL_AXIS;
    neap_shape cut = shape_leading(wide, FIRST_SPATIAL_AXIS);
    neap_axes order = {FIRST_SPATIAL_AXIS + 2 * spatial, {BATCH_AXIS, CHANNEL_AXIS}};
    for (int i = 0; i < spatial; i++) {
        order.at[FIRST_SPATIAL_AXIS + spatial + i] = cut.rank;
        cut.dims[cut.rank++] = deep.dims[FIRST_SPATIAL_AXIS + i];
        order.at[FIRST_SPATIAL_AXIS + i] = cut.rank;
        cut.dims[cut.rank++] = factor;
    }
    if (!is_inverse)
        return neap_reshape(neap_permute(neap_reshape(x, cut), order), deep);
    neap_shape moved = {.rank = cut.rank};
    for (int axis = 0; axis < cut.rank; axis++)
        moved.dims[axis] = cut.dims[order.at[axis]];
    return neap_reshape(neap_permute(neap_reshape(x, moved), inverse_of(order)), wide);
}

static neap_tensor space_to_depth(const neap_layer *layer, neap_tensor x, bool is_inverse) {
    return move_space_to_depth(layer, x, ((const struct move *)layer->data)->factor, is_inverse);
}

neap_layer *neap_space_to_depth(neap_layer *parent, const char *name, int streams, int64_t factor) {
    layer_check_size(parent, name, "the factor", factor);
    return moving_new(parent, name, &space_to_depth_type, streams, NEAP_INDEPENDENT_EXAMPLES,
                      (struct move){.apply = space_to_depth, .factor = factor});
}

static neap_tensor depth_to_space(const neap_layer *layer, neap_tensor x, bool is_inverse) {
    return space_to_depth(layer, x, !is_inverse);
}

neap_layer *neap_depth_to_space(neap_layer *parent, const char *name, int streams, int64_t factor) {
    layer_check_size(parent, name, "the factor", factor);
    return moving_new(parent, name, &depth_to_space_type, streams, NEAP_INDEPENDENT_EXAMPLES,
                      (struct move){.apply = depth_to_space, .factor = factor});
}
