/* Users' ops in terms of other ops. */
#include "autodiff/custom/op.h"

#include "runtime/options.h"
#include "tensor/call.h"

static void composite_forward(const neap_op *op, const struct tensor *const *inputs,
                              struct tensor **outputs) {
    neap_ctx *ctx = op->ctx;
    bool is_taped = !op->composite.backward;
    int scope = scope_open(ctx, is_taped && is_recording(ctx));
    neap_tensor given[NEAP_MAX_OPERANDS] = {0}, made[NEAP_MAX_OPERANDS] = {0};
    for (int i = 0; i < op->options.inputs; i++)
        given[i] = handle_of(tensor_alias(inputs[i])); /* the callback's own, to drop if it likes */
    if (is_healthy(ctx))
        op->composite.forward(given, made, op->options.user);

    struct call call = {.op = op->name, .ctx = ctx};
    for (int i = 0; i < op->options.outputs && is_healthy(ctx); i++) {
        const struct tensor *output = call_optional(&call, made[i]);
        if (!output)
            fail_op(ctx, NEAP_ERROR_HANDLE, "did not set output %d", i);
        outputs[i] = is_taped ? tensor_alias(output) : tensor_view(output);
    }
    scope_return(ctx, scope, outputs, op->options.outputs);
    if (!is_taped)
        op_record(op, inputs, outputs);
}

static void composite_backward(struct node *node) {
    op_backward_in_ops(node, ((const struct application *)node->data)->op->composite.backward);
}

void neap_composite_op_defaults(neap_op_options *options, size_t size) {
    options_export(options, size, NEAP_COMPOSITE_OP_OPTIONS());
}

neap_op *neap_composite_op_with(neap_ctx *ctx, const char *name, neap_op_forward *forward,
                                neap_op_backward *backward, const neap_op_options *options) {
    static const struct op_kind composite_kind = {composite_forward, composite_backward};
    neap_op *op =
        op_new(ctx, name, &composite_kind, forward != NULL, NEAP_COMPOSITE_OP_OPTIONS(), options);
    if (!op)
        return NULL;
    if (op->options.shape_rule) {
        fail(ctx, NEAP_ERROR_ARGUMENT, "%s takes no shape rule: its forward decides the shapes",
             name);
        return NULL;
    }
    if (op->options.backward_in_ops) {
        fail(ctx, NEAP_ERROR_ARGUMENT, "%s takes no .backward_in_ops: its own backward is that",
             name);
        return NULL;
    }
    op->composite.forward = forward;
    op->composite.backward = backward;
    return op;
}
