/* The inside of a linear layer, which LoRA adapts. */
#ifndef NEAP_LAYERS_LINEAR_H
#define NEAP_LAYERS_LINEAR_H

#include "layers/tree/layer.h"

/* Adds scale * up(down(dropout(x))). Its two layers are children of the one that it adapts. */
struct adapter {
    neap_layer *down, *up; /* NULL without an adapter */
    double scale, dropout;
    bool has_default_scale; /* which gives way to a file's */
    uint64_t zero_version;  /* of `up`, before it was trained or loaded */
};

struct linear {
    neap_tensor weight, bias;
    int64_t in, out;
    bool is_transposed;
    struct adapter adapter;
};

/* NULL for any other kind of layer. */
struct linear *linear_of(const neap_layer *layer);

/* Whether the layer is the `down` or the `up` of its parent's adapter. */
bool is_part_of_adapter(const neap_layer *layer);

/* Whether adding its adapter to its weight would also change another use of that weight. */
bool adapter_is_on_tied_weight(const neap_layer *layer);

#endif
