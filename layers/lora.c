/* Gives linear layers low-rank adapters, and merges those into their weights. */
#include "layers/linear.h"
#include "layers/tree/pattern.h"
#include "layers/tree/tree.h"
#include "neap/autodiff.h"
#include "neap/fine_tuning.h"
#include "runtime/options.h"
#include "tensor/call.h"
#include "tensor/compute.h"
#include "tensor/product.h"
#include "tensor/storage/formats.h"
#include "tensor/view.h"

#include <inttypes.h>
#include <stdlib.h>

DEFINE_OPTIONS(lora, NEAP_LORA_OPTIONS)

bool is_part_of_adapter(const neap_layer *layer) {
    const struct linear *owner = linear_of(layer->parent);
    return owner && (layer == owner->adapter.down || layer == owner->adapter.up);
}

/* Visits the layer and all below it but the adapters, children first. */
static void visit_base(const neap_layer *layer, layer_visitor *visitor, void *user) {
    if (is_part_of_adapter(layer))
        return;
    for (int i = 0; i < layer->child_count; i++)
        visit_base(layer->children[i], visitor, user);
    visitor((neap_layer *)layer, user);
}

struct weight_visit {
    const neap_layer *top;
    neap_visitor *visitor;
    void *user;
};

static void offer_weight(neap_layer *layer, void *user) {
    const struct weight_visit *visit = user;
    char *name = linear_of(layer) ? layer_dotted_name(visit->top, layer, "weight") : NULL;
    if (name)
        visit->visitor(name, linear_of(layer)->weight, true, visit->user);
    free(name);
}

static void visit_linear_weights(const neap_layer *layer, neap_visitor *visitor, void *user) {
    visit_base(layer, offer_weight, &(struct weight_visit){layer, visitor, user});
}

struct targets {
    const neap_layer *top;
    const char *pattern;
    neap_layer **layers;
    int count;
};

static void add_if_targeted(neap_layer *layer, void *user) {
    struct targets *targets = user;
    char *name = linear_of(layer) ? layer_dotted_name(targets->top, layer, "weight") : NULL;
    bool is_targeted = name && pattern_matches(targets->pattern, name);
    free(name);
    if (!is_targeted)
        return;
    if (linear_of(layer)->adapter.up)
        fail_at(layer->ctx, layer->path, NEAP_ERROR_ARGUMENT,
                "has an adapter already: merge it first");
    neap_layer **layers =
        host_grow(layer->ctx, targets->layers, (size_t)targets->count, sizeof(neap_layer *));
    if (layers) {
        targets->layers = layers;
        layers[targets->count++] = layer;
    }
}

static bool check_options(const neap_layer *layer, int64_t rank, const neap_lora_options *options) {
    neap_ctx *ctx = layer->ctx;
    if (rank < 1)
        return fail_at(ctx, layer->path, NEAP_ERROR_ARGUMENT,
                       "LoRA wants a rank of at least 1, got %" PRId64, rank);
    if (!(options->alpha >= 0 && isfinite(options->alpha)))
        return fail_at(ctx, layer->path, NEAP_ERROR_ARGUMENT,
                       "LoRA wants alpha to be 0 or more and finite, got %g", options->alpha);
    return (options->dropout >= 0 && options->dropout < 1) ||
           fail_at(ctx, layer->path, NEAP_ERROR_ARGUMENT,
                   "LoRA wants dropout from 0 to below 1, got %g", options->dropout);
}

static struct tensor *weight_of(const neap_layer *layer) {
    return resolve(linear_of(layer)->weight, "merge_lora");
}

static void attach(neap_layer *layer, int64_t rank, const neap_lora_options *options) {
    struct linear *linear = linear_of(layer);
    struct adapter *adapter = &linear->adapter;
    adapter->scale = options->alpha > 0 ? options->alpha / (double)rank : 1;
    adapter->dropout = options->dropout;
    adapter->down = neap_linear(layer, "lora_A", linear->in, rank, .bias = false);
    adapter->up = neap_linear(layer, "lora_B", rank, linear->out, .bias = false,
                              .weight_init = NEAP_CONSTANT(0));
    adapter->has_default_scale = options->alpha == 0;
    if (adapter->up)
        adapter->zero_version = weight_of(adapter->up)->buffer->version;
}

/* After an error, which makes layer_finish remove the newest child. */
static void undo_attach(const neap_layer *layer) {
    struct adapter *adapter = &linear_of(layer)->adapter;
    layer_finish(adapter->up);
    layer_finish(adapter->down);
    *adapter = (struct adapter){0};
}

static void freeze_members(neap_layer *layer, void *user) {
    for (int i = 0; i < layer->member_count; i++)
        if (layer->members[i].is_parameter)
            neap_set_trainable(handle_of(layer->members[i].tensor), false);
}

int neap_add_lora_with(neap_layer *layer, int64_t rank, const neap_lora_options *given) {
    neap_ctx *ctx = layer_healthy_context(layer);
    neap_lora_options options;
    if (!ctx || !read_lora_options(ctx, given, &options) || !check_options(layer, rank, &options))
        return 0;
    struct targets targets = {.top = layer, .pattern = options.targets ? options.targets : "*"};
    if (check_pattern(layer, targets.pattern, visit_linear_weights, "linear layer"))
        visit_base(layer, add_if_targeted, &targets);
    int attached = 0;
    while (attached < targets.count && is_healthy(ctx))
        attach(targets.layers[attached++], rank, &options);
    while (attached > 0 && !is_healthy(ctx))
        undo_attach(targets.layers[--attached]);
    if (attached > 0 && options.freeze)
        visit_base(layer, freeze_members, NULL);
    free(targets.layers);
    return attached;
}

static bool is_zero(const struct adapter *adapter) {
    return weight_of(adapter->up)->buffer->version == adapter->zero_version;
}

bool adapter_is_on_tied_weight(const neap_layer *layer) {
    const struct linear *linear = linear_of(layer);
    if (!linear || !linear->adapter.up || is_zero(&linear->adapter))
        return false;
    const struct buffer *buffer = weight_of(layer)->buffer;
    return buffer->has_other_appliers || (buffer->applier && buffer->applier != layer->path);
}

static void refuse_tied(neap_layer *layer, void *user) {
    if (adapter_is_on_tied_weight(layer))
        fail_at(
            layer->ctx, layer->path, NEAP_ERROR_ARGUMENT,
            "its weight is tied to another use, such as an embedding, which merging its adapter "
            "would change too: merge the other layers, and keep this adapter");
}

/* Merging would hide it from neap_save. */
static void refuse_torn(const char *name, neap_tensor weight, bool is_parameter, void *user) {
    if (is_torn(resolve(weight, "merge_lora")->buffer))
        fail_op(weight.ctx, NEAP_ERROR_ARGUMENT,
                "cannot follow a step that failed and is partly applied: it changed %s", name);
}

static void merge(neap_layer *layer, void *count) {
    struct linear *linear = linear_of(layer);
    if (!linear || !linear->adapter.up || !is_healthy(layer->ctx))
        return;
    struct adapter *adapter = &linear->adapter;
    pager_turn(layer->ctx);
    /* Rounding the sum would take a small adapter away again. */
    if (!tensor_set_format(weight_of(layer), NEAP_FORMAT_PLAIN))
        return;
    int scope = scope_open(layer->ctx, false);
    const struct tensor *down = weight_of(adapter->down);
    const struct tensor *up = tensor_scale(weight_of(adapter->up), adapter->scale);
    struct tensor *weight = weight_of(layer);
    buffer_will_change(layer->ctx, weight->buffer);
    if (linear->is_transposed)
        tensor_product_into(weight, tensor_transpose(down, 0, 1), tensor_transpose(up, 0, 1), true);
    else
        tensor_product_into(weight, up, down, true);
    scope_close(layer->ctx, scope);
    if (!is_healthy(layer->ctx))
        return;
    weight->buffer->version++;
    weight->buffer->has_merged_adapter |= !is_zero(adapter);
    neap_freeze(adapter->down);
    neap_freeze(adapter->up);
    layer_retire(adapter->down);
    layer_retire(adapter->up);
    *adapter = (struct adapter){0};
    ++*(int *)count;
}

int neap_merge_lora(neap_layer *layer) {
    struct call call = {.op = "merge_lora", .ctx = neap_layer_context(layer)};
    int count = 0;
    if (call_begin(&call)) {
        visit_parameters(layer, refuse_torn, NULL);
        visit_base(layer, refuse_tied, NULL);
        visit_base(layer, merge, &count);
    }
    call_end_status(&call);
    return count;
}
