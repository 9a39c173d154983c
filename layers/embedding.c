/* The embedding layer. */
#include "layers/tree/init.h"
#include "layers/tree/layer.h"
#include "neap/nn.h"
#include "neap/sparse.h"
#include "runtime/options.h"

DEFINE_OPTIONS(embedding, NEAP_EMBEDDING_OPTIONS)

static void forward(neap_layer *layer, const neap_tensor *inputs, int count, neap_tensor *outputs) {
    const neap_tensor *table = layer->data;
    outputs[0] = neap_apply_embedding(inputs[0], *table);
}

static const struct layer_type embedding_type = {
    .name = "embedding", .data_bytes = sizeof(neap_tensor), .forward = forward};

neap_layer *neap_embedding_with(neap_layer *parent, const char *name, int64_t rows, int64_t width,
                                const neap_embedding_options *given) {
    neap_embedding_options options;
    read_embedding_options(neap_layer_context(parent), given, &options);
    layer_check_size(parent, name, "the number of rows", rows);
    layer_check_size(parent, name, "the width", width);
    neap_layer *layer = layer_new(parent, name, &embedding_type);
    if (!layer)
        return NULL;
    layer->signature.independent = NEAP_INDEPENDENT_ROWS;

    neap_tensor *table = layer->data;
    *table = neap_parameter(layer, "weight", NEAP_SHAPE(rows, width),
                            init_or(options.weight_init, NEAP_NORMAL(1)));
    neap_set_sparse_grad(*table, options.sparse);
    return layer_finish(layer);
}
