/* Calls layers: checks the counts, gives each call its scope and key, and routes side inputs. */
#include "layers/layer.h"

#include "tensor/call.h"

/* A callback that calls itself without end gets an error, not a stack overflow. */
enum { DEEPEST_FRAME = 4 * NEAP_MAX_NESTING };

struct signature layer_signature(const neap_layer *layer) {
    return layer->type->derive_signature ? layer->type->derive_signature(layer) : layer->signature;
}

int layer_side_source(const neap_layer *layer, struct signature signature, int index) {
    if (index >= signature.side_inputs)
        return -1;
    if (layer->route_count < 0)
        return index;
    return index < layer->route_count ? layer->route[index] : -1;
}

int layer_sides_wanted(const neap_layer *layer, struct signature signature) {
    int wanted = 0;
    for (int i = 0; i < signature.side_inputs; i++) {
        int source = layer_side_source(layer, signature, i);
        wanted = source >= wanted ? source + 1 : wanted;
    }
    return wanted;
}

void neap_route(neap_layer *layer, const int *sides, int count) {
    neap_ctx *ctx = layer_healthy_context(layer);
    if (!ctx)
        return;
    bool is_valid = count >= 0 && count < NEAP_MAX_PORTS && (sides || count == 0);
    for (int i = 0; is_valid && i < count; i++)
        is_valid = sides[i] >= 0 && sides[i] < NEAP_MAX_PORTS - 1;
    if (!is_valid) {
        fail_at(ctx, layer->path, NEAP_ERROR_ARGUMENT,
                "a route lists at most %d side inputs, each by its position from 0 to %d",
                NEAP_MAX_PORTS - 1, NEAP_MAX_PORTS - 2);
        return;
    }
    for (int i = 0; i < count; i++)
        layer->route[i] = sides[i];
    layer->route_count = count;
}

static const char *plural(int count) {
    return count == 1 ? "" : "s";
}

static bool check_counts(const neap_layer *layer, struct signature signature, int inputs,
                         int outputs) {
    neap_ctx *ctx = layer->ctx;
    const char *type = layer->type->name;
    if (!layer->type->forward)
        return fail(ctx, NEAP_ERROR_ARGUMENT, "a %s cannot be called by itself", type);
    if (ctx->frame->depth > DEEPEST_FRAME)
        return fail(ctx, NEAP_ERROR_ARGUMENT, "calls nest more than %d deep", DEEPEST_FRAME);
    if (inputs > NEAP_MAX_PORTS)
        return fail(ctx, NEAP_ERROR_SHAPE, "a call takes at most %d inputs, got %d", NEAP_MAX_PORTS,
                    inputs);
    if (inputs < signature.inputs || inputs > signature.inputs + signature.side_inputs)
        return fail(ctx, NEAP_ERROR_SHAPE, "%s takes %d input%s and up to %d side input%s, got %d",
                    type, signature.inputs, plural(signature.inputs), signature.side_inputs,
                    plural(signature.side_inputs), inputs);
    if (outputs != signature.outputs)
        return fail(ctx, NEAP_ERROR_SHAPE, "%s gives %d output%s, but the caller wants %d", type,
                    signature.outputs, plural(signature.outputs), outputs);
    return true;
}

/* Each result is a new handle, since a layer may return its input, a parameter, or one tensor
 * twice. */
static void run_forward(neap_layer *layer, struct call *call, const neap_tensor *inputs,
                        int input_count, struct tensor **results, int output_count) {
    neap_tensor outputs[NEAP_MAX_PORTS] = {0};
    layer->ctx->frame->op = NULL; /* the ops inside speak for themselves */
    layer->type->forward(layer, inputs, input_count, outputs);
    for (int i = 0; i < output_count && is_healthy(layer->ctx); i++) {
        if (neap_is_none(outputs[i]))
            fail(layer->ctx, NEAP_ERROR_HANDLE, "%s did not set output %d", call->op, i);
        results[i] = tensor_alias(call_optional(call, outputs[i]));
    }
}

static neap_status refuse_null_layer(const neap_tensor *inputs, int input_count) {
    neap_ctx *ctx = input_count > 0 ? inputs[0].ctx : NULL;
    fail(ctx, NEAP_ERROR_ARGUMENT, "the layer to call is NULL: its builder or look-up failed");
    return ctx ? neap_error(ctx) : NEAP_ERROR_ARGUMENT;
}

neap_status neap_call_many(neap_layer *layer, const neap_tensor *inputs, int input_count,
                           neap_tensor *outputs, int output_count) {
    input_count = inputs ? input_count : 0;
    output_count = outputs ? output_count : 0;
    neap_tensor given[NEAP_MAX_PORTS] = {0}; /* a copy, since `outputs` may be the same array */
    for (int i = 0; i < input_count && i < NEAP_MAX_PORTS; i++)
        given[i] = inputs[i];
    if (!layer) {
        for (int i = 0; i < output_count; i++)
            outputs[i] = failed_handle(given[0].ctx);
        return refuse_null_layer(given, input_count);
    }

    neap_ctx *ctx = layer->ctx;
    struct frame frame;
    uint64_t earlier_calls = is_healthy(ctx) ? frame_count_call(ctx, &layer->calls) : 0;
    frame_enter(ctx, &frame, ctx->frame);
    frame.path = layer->path;
    frame.key = neap_fold_key(neap_fold_key(frame.key, layer->path_hash), earlier_calls);

    struct call call = {.op = layer->type->name, .ctx = ctx};
    struct signature signature = layer_signature(layer);
    struct tensor *results[NEAP_MAX_PORTS] = {0};
    if (check_counts(layer, signature, input_count, output_count))
        for (int i = 0; i < input_count; i++)
            (i < signature.inputs ? call_operand : call_optional)(&call, given[i]);
    if (call_begin(&call))
        run_forward(layer, &call, given, input_count, results, output_count);
    neap_status status = call_end_many(&call, results, output_count, outputs);
    frame_leave(ctx);
    return status;
}

neap_tensor neap_call(neap_layer *layer, neap_tensor x) {
    neap_call_many(layer, &x, 1, &x, 1);
    return x;
}

void layer_call_child(neap_layer *child, const neap_tensor *inputs, int input_count,
                      const neap_tensor *sides, int side_count, neap_tensor *outputs) {
    struct signature signature = layer_signature(child);
    neap_tensor all[NEAP_MAX_PORTS] = {0};
    int count = 0;
    for (; count < input_count; count++)
        all[count] = inputs[count];
    for (int i = 0; i < signature.side_inputs && count < NEAP_MAX_PORTS; i++, count++) {
        int source = layer_side_source(child, signature, i);
        if (source >= 0 && source < side_count)
            all[count] = sides[source];
    }
    neap_call_many(child, all, count, outputs, signature.outputs);
}
