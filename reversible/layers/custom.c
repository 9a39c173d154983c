/* Users' own reversible layers. */
#include "autodiff/backward.h"
#include "backends/kernels/math/element.h"
#include "reversible/engine/block_list.h"
#include "runtime/options.h"
#include "tensor/call.h"

DEFINE_OPTIONS(reversible_callback, NEAP_REVERSIBLE_CALLBACK_OPTIONS)

struct custom {
    neap_forward *forward, *inverse;
    neap_reversible_callback_options options;
    struct repeats repeats[2]; /* of the latest forward call in eval mode, and in train mode */
};

static struct repeats *repeats_of(const neap_layer *layer) {
    struct custom *custom = layer->data;
    return &custom->repeats[layer->ctx->frame->training];
}

static void custom_forward(neap_layer *layer, const neap_tensor *inputs, int count,
                           neap_tensor *outputs) {
    const struct custom *custom = layer->data;
    struct repeats *repeats = repeats_of(layer);
    custom->forward(layer, inputs, outputs, custom->options.user);
    frame_note_repeats(layer->ctx, repeats);
}

static void custom_inverse(neap_layer *layer, const neap_tensor *inputs, int count,
                           neap_tensor *outputs) {
    const struct custom *custom = layer->data;
    frame_reverse_repeats(layer->ctx, repeats_of(layer));
    custom->inverse(layer, inputs, outputs, custom->options.user);
}

static void custom_one_pass(neap_layer *layer, const neap_tensor *outputs,
                            const neap_tensor *output_gradients, neap_tensor *inputs,
                            neap_tensor *input_gradients) {
    const struct custom *custom = layer->data;
    struct frame frame;
    layer_enter(layer, &frame);
    frame_reverse_repeats(layer->ctx, repeats_of(layer));
    custom->options.one_pass(layer, outputs, output_gradients, inputs, input_gradients,
                             custom->options.user);
    frame_leave(layer->ctx);
}

static void list_callback(struct block_list *list, neap_layer *layer,
                          const struct placement *caller) {
    const struct custom *custom = layer->data;
    bool has_one_pass = custom->options.one_pass && !list->ignores_one_pass;
    block_list_add_custom(list, layer, caller, custom->options.tolerance,
                          has_one_pass ? custom_one_pass : NULL);
}

static const struct reversible_type custom_type = {{.name = "reversible_callback",
                                                    .data_bytes = sizeof(struct custom),
                                                    .forward = custom_forward,
                                                    .inverse = custom_inverse},
                                                   list_callback};

neap_layer *neap_reversible_callback_with(neap_layer *parent, const char *name,
                                          neap_forward *forward, neap_forward *inverse,
                                          const neap_reversible_callback_options *given) {
    neap_reversible_callback_options options;
    read_reversible_callback_options(neap_layer_context(parent), given, &options);
    struct signature signature = {options.inputs,           options.outputs,
                                  options.side_inputs,      options.side_outputs,
                                  NEAP_INDEPENDENT_NOTHING, false};
    if (!forward || !inverse)
        return layer_refuse(parent, name, "the %s function is NULL",
                            forward ? "inverse" : "forward");
    if (!(options.tolerance >= 0 && isfinite(options.tolerance)))
        return layer_refuse(parent, name, "the tolerance must be finite and 0 or more, got %g",
                            options.tolerance);
    /* The inverse takes the outputs and the side inputs in one call. */
    if (layer_check_ports(parent, name, signature, 1) &&
        options.outputs + options.side_inputs > NEAP_MAX_PORTS)
        return layer_refuse(parent, name, "outputs and side inputs together may number at most %d",
                            NEAP_MAX_PORTS);
    neap_layer *layer = layer_new(parent, name, &custom_type.base);
    if (layer) {
        layer->signature = signature;
        layer->settings_bytes = offsetof(struct custom, repeats);
        *(struct custom *)layer->data =
            (struct custom){.forward = forward, .inverse = inverse, .options = options};
    }
    return layer;
}

/* One neap_call_and_backward. */
struct round_trip {
    neap_layer *layer;
    const neap_tensor *inputs, *output_gradients;
    int input_count, output_count;
    struct tensor *results[2 * NEAP_MAX_PORTS]; /* the outputs, then the inputs' gradients */
};

static void check_seeds(const struct round_trip *trip, struct call *call,
                        const struct tensor *const *outputs, const struct tensor **seeds) {
    for (int i = 0; i < trip->output_count && is_healthy(call->ctx); i++) {
        seeds[i] = call_optional(call, trip->output_gradients[i]);
        if (seeds[i] && require_same_dtype(outputs[i], seeds[i]))
            require_shape(seeds[i], outputs[i]->shape, "an output's gradient");
    }
}

static void go_round(struct round_trip *trip, struct call *call) {
    neap_ctx *ctx = call->ctx;
    struct tensor *inputs[NEAP_MAX_PORTS];
    const struct tensor *outputs[NEAP_MAX_PORTS], *seeds[NEAP_MAX_PORTS];
    neap_tensor handles[NEAP_MAX_PORTS];
    bool wanted[NEAP_MAX_PORTS];
    int scope = scope_open(ctx, true);
    for (int i = 0; i < trip->input_count; i++) {
        inputs[i] = tensor_view(call_optional(call, trip->inputs[i]));
        handles[i] = handle_of(inputs[i]);
        wanted[i] = inputs[i] && is_float(inputs[i]->dtype);
    }
    struct subtape subtape;
    subtape_begin(ctx, &subtape, inputs, wanted, trip->input_count);
    neap_call_many(trip->layer, handles, trip->input_count, handles, trip->output_count);
    for (int i = 0; i < trip->output_count; i++)
        outputs[i] = resolve(handles[i], call->op);
    subtape_end(ctx, &subtape, outputs, trip->output_count);

    check_seeds(trip, call, outputs, seeds);
    if (is_healthy(ctx))
        subtape_backward(&subtape, seeds);
    for (int i = 0; i < trip->output_count; i++)
        trip->results[i] = tensor_view(outputs[i]);
    for (int i = 0; i < trip->input_count; i++) {
        const struct tensor *gradient = subtape_input_gradient(&subtape, i);
        if (wanted[i])
            trip->results[trip->output_count + i] =
                gradient ? tensor_view(gradient) : tensor_fill(tensor_like(inputs[i]), 0);
    }
    subtape_free(&subtape);
    scope_return(ctx, scope, trip->results, trip->output_count + trip->input_count);
}

neap_status neap_call_and_backward(neap_layer *layer, const neap_tensor *inputs,
                                   neap_tensor *input_gradients, int input_count,
                                   neap_tensor *outputs, const neap_tensor *output_gradients,
                                   int output_count) {
    struct call call = {.op = "call_and_backward", .ctx = neap_layer_context(layer)};
    if (!inputs || !input_gradients || !outputs || !output_gradients || input_count < 1 ||
        input_count > NEAP_MAX_PORTS || output_count < 1 || output_count > NEAP_MAX_PORTS) {
        fail(call.ctx, NEAP_ERROR_ARGUMENT, "%s wants four arrays, of 1 to %d tensors each",
             call.op, NEAP_MAX_PORTS);
        return call.ctx ? neap_error(call.ctx) : NEAP_ERROR_ARGUMENT;
    }
    struct round_trip trip = {layer, inputs, output_gradients, input_count, output_count, {0}};
    if (call_begin(&call))
        go_round(&trip, &call);
    neap_tensor handles[2 * NEAP_MAX_PORTS];
    neap_status status = call_end_many(&call, trip.results, output_count + input_count, handles);
    memcpy(outputs, handles, (size_t)output_count * sizeof *handles);
    memcpy(input_gradients, handles + output_count, (size_t)input_count * sizeof *handles);
    return status;
}
