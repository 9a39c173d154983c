/* Hooks, and the switch for finding NaNs. */
#include "layers/tree/hooks.h"

#include "autodiff/in_ops.h"
#include "layers/tree/tree.h"

struct tap {
    neap_layer *layer;
    int output;
};

static void show(struct tap tap, neap_hook_event event, const struct tensor *value) {
    neap_layer *layer = tap.layer;
    neap_ctx *ctx = layer->ctx;
    if (!layer->hook || !is_healthy(ctx) || lacks_values(ctx))
        return;
    NOTIFY(ctx, host_access, layer->hook_user);
    struct frame frame;
    frame_enter(ctx, &frame, ctx->frame);
    int scope = scope_open(ctx, false);
    neap_tensor view = handle_of(tensor_view(value));
    if (is_healthy(ctx))
        layer->hook(layer, event, tap.output, view, layer->hook_user);
    scope_close(ctx, scope);
    frame_leave(ctx);
}

static void tap_backward(struct node *node) {
    show(*(const struct tap *)node->data, NEAP_HOOK_GRADIENT, output_gradient(node, 0));
    give(node, 0, output_gradient(node, 0));
}

static const struct node_type tap_type = {.name = "hook",
                                          .data_bytes = sizeof(struct tap),
                                          .backward = tap_backward,
                                          .in_ops = tap_backward};

void hooks_see_results(neap_layer *layer, struct tensor **results, int count) {
    neap_ctx *ctx = layer->ctx;
    if (tree_of(ctx)->is_summarising) {
        if (is_healthy(ctx))
            layer->summarised_output = results[0]->shape;
        return;
    }
    for (int i = 0; layer->hook && i < count && is_healthy(ctx); i++) {
        struct tap tap = {layer, i};
        if (!ctx->frame->recomputing)
            show(tap, NEAP_HOOK_ACTIVATION, results[i]);
        struct tensor *tapped = tensor_view(results[i]);
        struct node *node = RECORD(&tap_type, tapped, results[i]);
        save_data(node, &tap);
        if (node)
            results[i] = tapped;
    }
}

void neap_watch(neap_layer *layer, neap_hook *hook, void *user) {
    neap_ctx *ctx = layer_healthy_context(layer);
    if (!ctx)
        return;
    if (hook && (layer->type->inverse || !layer->type->forward)) {
        fail_at(ctx, layer->path, NEAP_ERROR_ARGUMENT,
                "a %s has no outputs of its own to watch: watch the layers inside or around it",
                layer->type->name);
        return;
    }
    layer->hook = hook;
    layer->hook_user = user;
}

void neap_set_nan_detection(neap_ctx *ctx, bool is_on) {
    if (ctx)
        ctx->settings.detect_nan = is_on;
}
