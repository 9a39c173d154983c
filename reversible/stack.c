/* The reversible stack and its couplings, as layers. */
#include "neap/reversible.h"

#include "layers/sequential.h"
#include "reversible/pass.h"
#include "tensor/call.h"
#include "tensor/options.h"

#include <inttypes.h>

DEFINE_OPTIONS(reversible, NEAP_REVERSIBLE_OPTIONS)

struct stack {
    struct range range;
    int64_t chunk_rows;
};

/* The children's side inputs and independence, but always one input and one output. */
static struct signature block_signature(const neap_layer *layer) {
    struct signature signature = sequential_signature(layer);
    signature.inputs = signature.outputs = 1;
    return signature;
}

static const struct layer_type coupling_type = {.name = "coupling",
                                                .derive_signature = block_signature};

static bool check_coupling(const neap_layer *layer) {
    if (layer->type != &coupling_type)
        return fail_at(layer->ctx, layer->path, NEAP_ERROR_ARGUMENT,
                       "a reversible stack holds only couplings, but this is a %s",
                       layer->type->name);
    if (layer->child_count != STREAMS)
        return fail_at(layer->ctx, layer->path, NEAP_ERROR_ARGUMENT,
                       "a coupling needs two branches, f and g, but has %d", layer->child_count);
    for (int i = 0; i < STREAMS; i++) {
        struct signature branch = layer_signature(layer->children[i]);
        if (branch.inputs != 1 || branch.outputs != 1)
            return fail_at(layer->ctx, layer->children[i]->path, NEAP_ERROR_SHAPE,
                           "a branch has one input, besides side inputs, and one output, but this "
                           "has %d and %d",
                           branch.inputs, branch.outputs);
    }
    return true;
}

static void stack_forward(neap_layer *layer, const neap_tensor *inputs, int count,
                          neap_tensor *outputs) {
    struct stack *stack = layer->data;
    struct call call = {.op = "reversible", .ctx = layer->ctx};
    const struct tensor *tensors[NEAP_MAX_PORTS] = {call_operand(&call, inputs[0])};
    for (int i = 1; i < count; i++)
        tensors[i] = call_optional(&call, inputs[i]);
    bool can_run = call_begin(&call) && require_float(tensors[0]);
    for (int i = 0; can_run && i < layer->child_count; i++)
        can_run = check_coupling(layer->children[i]);
    outputs[0] = call_end(
        &call, can_run ? pass_run(layer, &stack->range, stack->chunk_rows, tensors, count) : NULL);
}

static const struct layer_type stack_type = {"reversible", sizeof(struct stack), stack_forward,
                                             block_signature};

neap_layer *neap_reversible_with(neap_layer *parent, const char *name,
                                 const neap_reversible_options *given) {
    neap_reversible_options options;
    read_reversible_options(neap_layer_context(parent), given, &options);
    if (options.chunk_rows < 0)
        return layer_refuse(parent, name, "chunk_rows cannot be negative, got %" PRId64,
                            options.chunk_rows);
    if (options.fraction_bits < 0 || options.fraction_bits > NEAP_MAX_FRACTION_BITS)
        return layer_refuse(parent, name, "fraction_bits must be from 0 to %d, got %d",
                            NEAP_MAX_FRACTION_BITS, options.fraction_bits);
    neap_layer *layer = layer_new(parent, name, &stack_type);
    if (!layer)
        return NULL;
    struct stack *stack = layer->data;
    stack->chunk_rows = options.chunk_rows ? options.chunk_rows : layer->ctx->device->chunk_rows;
    range_open(&stack->range, layer, options.fraction_bits, options.pinned);
    return layer_finish(layer);
}

neap_layer *neap_coupling(neap_layer *stack, const char *name) {
    if (stack && stack->type != &stack_type)
        return layer_refuse(stack, name, "a coupling belongs in a reversible stack, not in a %s",
                            stack->type->name);
    return layer_new(stack, name, &coupling_type);
}

void neap_set_policy(neap_layer *layer, neap_policy policy) {
    if (!layer_healthy_context(layer))
        return;
    if ((unsigned)policy <= NEAP_POLICY_REVERSE)
        layer->policy = (int)policy;
    else
        fail_at(layer->ctx, layer->path, NEAP_ERROR_ARGUMENT, "%d is not a policy", (int)policy);
}

int neap_fraction_bits(const neap_layer *stack) {
    if (stack && stack->type == &stack_type)
        return range_bits(&((const struct stack *)stack->data)->range);
    if (stack)
        fail_at(stack->ctx, stack->path, NEAP_ERROR_ARGUMENT,
                "only a reversible stack has fraction bits, and this is a %s", stack->type->name);
    return -1;
}
