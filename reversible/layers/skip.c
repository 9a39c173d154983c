/* Skip connections. In a stack they cost nothing: a block takes the first few streams of the flow,
 * and leaves the rest alone. */
#include "reversible/layers/skip.h"

#include "layers/sequential.h"
#include "reversible/engine/block_list.h"

static struct signature skip_signature(const neap_layer *layer) {
    struct signature signature = sequential_signature(layer);
    signature.inputs += skipped_streams(layer);
    signature.outputs += skipped_streams(layer);
    return signature;
}

/* The skipped streams lie between the children's own tensors and their side ones. */
static void run_skip(neap_layer *layer, bool is_inverse, const neap_tensor *inputs, int count,
                     neap_tensor *outputs) {
    struct signature inside = sequential_signature(layer);
    int taken = is_inverse ? inside.outputs : inside.inputs;
    int given = is_inverse ? inside.inputs : inside.outputs, skipped = skipped_streams(layer);
    neap_tensor rest[NEAP_MAX_PORTS] = {0};
    for (int i = 0; i < count - skipped; i++)
        rest[i] = inputs[i < taken ? i : i + skipped];
    (is_inverse ? sequential_inverse : sequential_forward)(layer, rest, count - skipped, outputs);
    for (int i = NEAP_MAX_PORTS - 1; i >= given; i--)
        outputs[i] = i < given + skipped ? inputs[taken + i - given] : outputs[i - skipped];
}

static void skip_forward(neap_layer *layer, const neap_tensor *inputs, int count,
                         neap_tensor *outputs) {
    run_skip(layer, false, inputs, count, outputs);
}

static void skip_inverse(neap_layer *layer, const neap_tensor *inputs, int count,
                         neap_tensor *outputs) {
    run_skip(layer, true, inputs, count, outputs);
}

static void list_skip(struct block_list *list, neap_layer *layer, const struct placement *caller) {
    struct placement inside = placement_inside(layer, caller);
    list->width -= skipped_streams(layer);
    block_list_add_layers(list, layer->children, layer->child_count, &inside);
}

static const struct reversible_type skip_type = {{.name = "skip",
                                                  .data_bytes = sizeof(int),
                                                  .forward = skip_forward,
                                                  .derive_signature = skip_signature,
                                                  .inverse = skip_inverse},
                                                 list_skip};

int skipped_streams(const neap_layer *layer) {
    return layer->type == &skip_type.base ? *(const int *)layer->data : 0;
}

neap_layer *neap_skip(neap_layer *parent, const char *name, int streams) {
    if (streams < 1 || streams >= NEAP_MAX_PORTS)
        return layer_refuse(parent, name, "skip carries 1 to %d streams, got %d",
                            NEAP_MAX_PORTS - 1, streams);
    neap_layer *layer = layer_new(parent, name, &skip_type.base);
    if (layer)
        *(int *)layer->data = streams;
    return layer;
}
