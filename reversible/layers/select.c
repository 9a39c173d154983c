/* Layers that change how many streams there are, and their order: select, swap, split and merge. */
#include "reversible/layers/rearrange.h"

#include "neap/ops.h"

#include <inttypes.h>

struct selection {
    int indices[NEAP_MAX_PORTS];
};

static void select_forward(neap_layer *layer, const neap_tensor *inputs, int count,
                           neap_tensor *outputs) {
    const struct selection *selection = layer->data;
    for (int i = 0; i < layer->signature.outputs; i++)
        outputs[i] = inputs[selection->indices[i]];
}

/* Each stream comes back from its first copy. */
static void select_inverse(neap_layer *layer, const neap_tensor *inputs, int count,
                           neap_tensor *outputs) {
    const struct selection *selection = layer->data;
    for (int i = layer->signature.outputs - 1; i >= 0; i--)
        outputs[selection->indices[i]] = inputs[i];
}

static const struct reversible_type select_type = {{.name = "select",
                                                    .data_bytes = sizeof(struct selection),
                                                    .forward = select_forward,
                                                    .inverse = select_inverse},
                                                   list_rearranging_layer};

neap_layer *neap_select(neap_layer *parent, const char *name, int inputs, const int *indices,
                        int count) {
    if (!indices)
        return layer_refuse(parent, name, "select's indices are NULL");
    if (!layer_check_ports(parent, name, (struct signature){.inputs = inputs, .outputs = count}, 1))
        return NULL;
    unsigned selected = 0;
    for (int i = 0; i < count; i++) {
        if (indices[i] < 0 || indices[i] >= inputs)
            return layer_refuse(parent, name,
                                "select names stream %d, which is out of the range [0, %d)",
                                indices[i], inputs);
        selected |= 1U << indices[i];
    }
    for (int stream = 0; stream < inputs; stream++)
        if (!(selected >> stream & 1))
            return layer_refuse(parent, name, "select drops stream %d, so it could not be reversed",
                                stream);
    neap_layer *layer =
        rearranging_new(parent, name, &select_type, inputs, count, NEAP_INDEPENDENT_ROWS);
    if (layer)
        memcpy(layer->data, indices, (size_t)count * sizeof *indices);
    return layer;
}

neap_layer *neap_swap(neap_layer *parent, const char *name) {
    return neap_select(parent, name, 2, (const int[]){1, 0}, 2);
}

struct cut {
    int axis, count;
    bool is_even;
    int64_t sizes[NEAP_MAX_PORTS];
};

static void cut_apart(neap_layer *layer, const neap_tensor *inputs, int count,
                      neap_tensor *outputs) {
    const struct cut *cut = layer->data;
    neap_split(inputs[0], cut->axis, cut->is_even ? NULL : cut->sizes, cut->count, outputs);
}

/* Parts of other sizes would join too, but then not come apart in the same places. */
static void join(neap_layer *layer, const neap_tensor *inputs, int count, neap_tensor *outputs) {
    const struct cut *cut = layer->data;
    outputs[0] = neap_concatenate(inputs, cut->count, cut->axis);
    for (int i = 0; i < cut->count && is_healthy(layer->ctx); i++) {
        int64_t size = cut->is_even ? neap_dim(inputs[0], cut->axis) : cut->sizes[i];
        if (neap_dim(inputs[i], cut->axis) != size)
            fail(layer->ctx, NEAP_ERROR_SHAPE,
                 "%s wants stream %d to have a size of %" PRId64 " along axis %d, got %s",
                 layer->type->name, i, size, cut->axis, SHAPE_TEXT(neap_shape_of(inputs[i])));
    }
}

static const struct reversible_type split_type = {
    {.name = "split", .data_bytes = sizeof(struct cut), .forward = cut_apart, .inverse = join},
    list_rearranging_layer};
static const struct reversible_type merge_type = {
    {.name = "merge", .data_bytes = sizeof(struct cut), .forward = join, .inverse = cut_apart},
    list_rearranging_layer};

static neap_layer *cutting_new(neap_layer *parent, const char *name, bool splits, int axis,
                               const int64_t *sizes, int count) {
    for (int i = 0; sizes && i < count && i < NEAP_MAX_PORTS; i++)
        layer_check_size(parent, name, "each part's size", sizes[i]);
    neap_layer *layer =
        rearranging_new(parent, name, splits ? &split_type : &merge_type, splits ? 1 : count,
                        splits ? count : 1, independence_along(axis));
    if (!layer)
        return NULL;
    struct cut *cut = layer->data;
    *cut = (struct cut){.axis = axis, .count = count, .is_even = !sizes};
    if (sizes)
        memcpy(cut->sizes, sizes, (size_t)count * sizeof *sizes);
    return layer;
}

neap_layer *neap_reversible_split(neap_layer *parent, const char *name, int axis,
                                  const int64_t *sizes, int count) {
    return cutting_new(parent, name, true, axis, sizes, count);
}

neap_layer *neap_reversible_merge(neap_layer *parent, const char *name, int axis,
                                  const int64_t *sizes, int count) {
    return cutting_new(parent, name, false, axis, sizes, count);
}
