/* Calls layers: checks the counts, gives each call its scope and key, and routes side inputs. */
#include "layers/tree/layer.h"

#include "layers/tree/hooks.h"
#include "layers/tree/tree.h"
#include "tensor/call.h"

/* A callback that calls itself without end gets an error, not a stack overflow. */
enum { DEEPEST_FRAME = 4 * NEAP_MAX_NESTING };

struct signature layer_signature(const neap_layer *layer) {
    return layer->type->derive_signature ? layer->type->derive_signature(layer) : layer->signature;
}

/* A reversible layer may only move its children's steps about, or run them on a tape of its own. */
bool layer_is_stepwise(const neap_layer *layer, struct signature signature) {
    if (signature.independent == NEAP_INDEPENDENT_ROWS && signature.side_inputs == 0)
        return true;
    return signature.is_causal && signature.independent != NEAP_INDEPENDENT_NOTHING &&
           !layer->type->inverse && !layer->type->runs_blocks;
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

neap_key layer_call_key(const neap_layer *layer, neap_key caller, uint64_t earlier) {
    return neap_fold_key(neap_fold_key(caller, layer->path_hash), earlier);
}

void layer_enter(neap_layer *layer, struct frame *frame) {
    neap_ctx *ctx = layer->ctx;
    uint64_t earlier = is_healthy(ctx) ? frame_count_call(ctx, &layer->calls) : 0;
    frame_enter(ctx, frame, ctx->frame);
    frame->path = layer->path;
    frame->is_in_block |= layer->type->runs_blocks || layer->wrapper.forward;
    frame->key = layer_call_key(layer, frame->key, earlier);
}

/* A layer in one of its two directions. */
struct callee {
    neap_layer *layer;
    layer_function *function;
    struct signature signature;
    bool is_inverse;
};

static struct callee callee_for(neap_layer *layer, bool is_inverse) {
    if (!layer)
        return (struct callee){0};
    struct signature signature = layer_signature(layer);
    layer_function *forward =
        layer->wrapper.forward ? layer->wrapper.forward : layer->type->forward;
    if (!is_inverse)
        return (struct callee){layer, forward, signature, false};
    struct signature reversed = {.inputs = signature.outputs,
                                 .outputs = signature.inputs,
                                 .side_inputs = signature.side_inputs};
    return (struct callee){layer, layer->type->inverse, reversed, true};
}

static bool check_counts(const struct callee *callee, int inputs, int outputs) {
    neap_ctx *ctx = callee->layer->ctx;
    struct signature signature = callee->signature;
    const char *type = callee->layer->type->name, *part = callee->is_inverse ? "'s inverse" : "";
    if (!callee->function)
        return fail(ctx, NEAP_ERROR_ARGUMENT, "%s %s", type,
                    callee->is_inverse ? "has no inverse" : "cannot be called by itself");
    if (ctx->frame->depth > DEEPEST_FRAME)
        return fail(ctx, NEAP_ERROR_ARGUMENT, "calls nest more than %d deep", DEEPEST_FRAME);
    if (ctx->frame->carry && !layer_is_stepwise(callee->layer, layer_signature(callee->layer)))
        return fail(
            ctx, NEAP_ERROR_ARGUMENT,
            "%s needs whole sequences, so the layer that calls it cannot be declared causal", type);
    if (inputs > NEAP_MAX_PORTS || signature.outputs + signature.side_outputs > NEAP_MAX_PORTS)
        return fail(ctx, NEAP_ERROR_SHAPE,
                    "a call has at most %d inputs and as many outputs, but this has %d and %d",
                    NEAP_MAX_PORTS, inputs, signature.outputs + signature.side_outputs);
    if (inputs < signature.inputs || inputs > signature.inputs + signature.side_inputs)
        return fail(ctx, NEAP_ERROR_SHAPE,
                    "%s%s takes %d input%s and up to %d side input%s, got %d", type, part,
                    signature.inputs, plural(signature.inputs), signature.side_inputs,
                    plural(signature.side_inputs), inputs);
    if (outputs < signature.outputs || outputs > signature.outputs + signature.side_outputs)
        return fail(ctx, NEAP_ERROR_SHAPE,
                    "%s%s gives %d output%s and %d side output%s, but the caller wants %d", type,
                    part, signature.outputs, plural(signature.outputs), signature.side_outputs,
                    plural(signature.side_outputs), outputs);
    return true;
}

/* Only a reversible layer's own inputs and outputs stay streams. */
static struct tensor *take(const struct callee *callee, struct call *call, neap_tensor handle,
                           bool is_side) {
    if (is_side)
        return call_optional(call, handle);
    return callee->layer->type->inverse ? call_stream_operand(call, handle)
                                        : call_operand(call, handle);
}

/* Each result is a new handle, since a layer may return its input, a parameter, or one tensor
 * twice. */
static void run(const struct callee *callee, struct call *call, neap_tensor *inputs,
                int input_count, struct tensor **results, int output_count) {
    neap_ctx *ctx = call->ctx;
    call->takes_narrow = ctx->frame->parent->is_in_block && !callee->layer->type->inverse;
    for (int i = 0; i < input_count; i++) {
        bool is_side = i >= callee->signature.inputs;
        if (!is_side && neap_is_none(inputs[i]))
            fail(ctx, NEAP_ERROR_HANDLE, "%s got NEAP_NONE where it needs a tensor", call->op);
        inputs[i] = handle_of(take(callee, call, inputs[i], is_side));
    }
    if (!is_healthy(ctx))
        return;
    neap_tensor outputs[NEAP_MAX_PORTS] = {0};
    ctx->frame->op = NULL; /* the ops inside speak for themselves */
    callee->function(callee->layer, inputs, input_count, outputs);
    for (int i = 0; i < output_count && is_healthy(ctx); i++) {
        if (neap_is_none(outputs[i]))
            fail(ctx, NEAP_ERROR_HANDLE, "%s%s did not set output %d", call->op,
                 callee->is_inverse ? "'s inverse" : "", i);
        results[i] = tensor_alias(take(callee, call, outputs[i], i >= callee->signature.outputs));
    }
    if (!callee->is_inverse)
        hooks_see_results(callee->layer, results, output_count);
}

static neap_status refuse_null_layer(neap_ctx *ctx, neap_tensor *outputs, int output_count) {
    for (int i = 0; i < output_count; i++)
        outputs[i] = failed_handle(ctx);
    fail(ctx, NEAP_ERROR_ARGUMENT, "the layer to call is NULL: its builder or look-up failed");
    return ctx ? neap_error(ctx) : NEAP_ERROR_ARGUMENT;
}

static neap_status invoke(struct callee callee, const neap_tensor *inputs, int input_count,
                          neap_tensor *outputs, int output_count) {
    neap_layer *layer = callee.layer;
    input_count = inputs ? input_count : 0;
    output_count = outputs ? output_count : 0;
    neap_tensor given[NEAP_MAX_PORTS] = {0}; /* a copy, since `outputs` may be the same array */
    for (int i = 0; i < input_count && i < NEAP_MAX_PORTS; i++)
        given[i] = inputs[i];
    if (!layer)
        return refuse_null_layer(given[0].ctx, outputs, output_count);

    struct frame frame;
    layer_enter(layer, &frame);
    struct call call = {.op = layer->type->name, .ctx = layer->ctx};
    struct tensor *results[NEAP_MAX_PORTS] = {0};
    struct call_listener *listener = tree_of(layer->ctx)->listener;
    if (listener)
        listener->begin(listener, layer);
    if (check_counts(&callee, input_count, output_count) && call_begin(&call))
        run(&callee, &call, given, input_count, results, output_count);
    call.reads_gradient = false; /* to a layer a gradient is data, as in an adversarial example */
    neap_status status = call_end_many(&call, results, output_count, outputs);
    if (listener)
        listener->end(listener, layer, results, output_count);
    frame_leave(layer->ctx);
    return status;
}

neap_status neap_call_many(neap_layer *layer, const neap_tensor *inputs, int input_count,
                           neap_tensor *outputs, int output_count) {
    return invoke(callee_for(layer, false), inputs, input_count, outputs, output_count);
}

neap_status layer_call_as(neap_layer *layer, layer_function *function, struct signature signature,
                          const neap_tensor *inputs, neap_tensor *outputs) {
    return invoke((struct callee){layer, function, signature, false}, inputs,
                  signature.inputs + signature.side_inputs, outputs, signature.outputs);
}

neap_status layer_invert(neap_layer *layer, const neap_tensor *given, int given_count,
                         neap_tensor *rebuilt, int rebuilt_count) {
    return invoke(callee_for(layer, true), given, given_count, rebuilt, rebuilt_count);
}

neap_tensor neap_call(neap_layer *layer, neap_tensor x) {
    neap_call_many(layer, &x, 1, &x, 1);
    return x;
}
