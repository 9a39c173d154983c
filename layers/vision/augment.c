/* The layers that crop, flip or drop whole examples at random in train mode. */
#include "neap/augment.h"

#include "autodiff/ops/vision/augment.h"
#include "layers/tree/layer.h"

/* Each layer uses its own fields. */
struct change {
    neap_shape size;
    int64_t padding;
    int axis;
    double rate;
};

static neap_layer *change_new(neap_layer *parent, const char *name, const struct layer_type *type,
                              struct change change) {
    neap_layer *layer = layer_new(parent, name, type);
    if (layer) {
        layer->signature.independent = NEAP_INDEPENDENT_EXAMPLES;
        *(struct change *)layer->data = change;
    }
    return layer;
}

static void crop(neap_layer *layer, const neap_tensor *inputs, int count, neap_tensor *outputs) {
    const struct change *self = layer->data;
    neap_key key = neap_call_key(layer->ctx);
    outputs[0] = crop_examples(inputs[0], self->size, self->padding,
                               neap_is_training(layer->ctx) ? &key : NULL);
}

neap_layer *neap_random_crop(neap_layer *parent, const char *name, neap_shape size,
                             int64_t padding) {
    static const struct layer_type type = {
        .name = "random_crop", .data_bytes = sizeof(struct change), .forward = crop};
    struct complaint complaint = check_crop(size, padding);
    if (complaint.text[0])
        return layer_refuse(parent, name, "%s %s", type.name, complaint.text);
    return change_new(parent, name, &type, (struct change){.size = size, .padding = padding});
}

static void flip(neap_layer *layer, const neap_tensor *inputs, int count, neap_tensor *outputs) {
    const struct change *self = layer->data;
    outputs[0] = neap_is_training(layer->ctx)
                     ? neap_apply_random_flip(inputs[0], self->axis, neap_call_key(layer->ctx))
                     : inputs[0];
}

neap_layer *neap_random_flip(neap_layer *parent, const char *name, int axis) {
    static const struct layer_type type = {
        .name = "random_flip", .data_bytes = sizeof(struct change), .forward = flip};
    return change_new(parent, name, &type, (struct change){.axis = axis});
}

static void drop(neap_layer *layer, const neap_tensor *inputs, int count, neap_tensor *outputs) {
    const struct change *self = layer->data;
    outputs[0] = self->rate > 0 && neap_is_training(layer->ctx)
                     ? neap_apply_drop_path(inputs[0], self->rate, neap_call_key(layer->ctx))
                     : inputs[0];
}

neap_layer *neap_drop_path(neap_layer *parent, const char *name, double rate) {
    static const struct layer_type type = {
        .name = "drop_path", .data_bytes = sizeof(struct change), .forward = drop};
    if (!(rate >= 0 && rate <= 1))
        return layer_refuse(parent, name, "the drop-path rate must be from 0 to 1, got %g", rate);
    return change_new(parent, name, &type, (struct change){.rate = rate});
}
