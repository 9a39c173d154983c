/* The gradient check's three ways in. They are here because any subject may use a model. */
#include "autodiff/check/difference.h"
#include "autodiff/custom/op.h"
#include "layers/check/replica.h"
#include "layers/tree/layer.h"

/* Exactly one of the three is set. */
struct request {
    neap_function *function;
    const neap_op *op;
    neap_layer *layer;
    int input_count;
};

static neap_tensor apply_op(const neap_tensor *inputs, void *user) {
    const struct request *request = user;
    neap_tensor outputs[NEAP_MAX_OPERANDS];
    int count = request->op->options.outputs;
    neap_apply_op_many(request->op, inputs, request->input_count, outputs, count);
    return join_outputs(request->op->ctx, outputs, count);
}

static neap_tensor call_layer(const neap_tensor *inputs, void *user) {
    const struct request *request = user;
    neap_tensor outputs[NEAP_MAX_PORTS] = {0};
    struct signature signature = layer_signature(request->layer);
    int count = signature.outputs + signature.side_outputs;
    count = count < NEAP_MAX_PORTS ? count : NEAP_MAX_PORTS; /* the call refuses more */
    neap_call_many(request->layer, inputs, request->input_count, outputs, count);
    return join_outputs(request->layer->ctx, outputs, count);
}

static bool name_subject(struct check *check, const struct request *request) {
    neap_ctx *ctx = check->call.ctx, *owner = ctx;
    if (request->op) {
        check->subject = request->op->name;
        owner = request->op->ctx;
    } else if (request->layer) {
        check->subject = request->layer->path;
        owner = request->layer->ctx;
    } else if (!request->function) {
        return fail_op(ctx, NEAP_ERROR_ARGUMENT, "wants a function, an op or a layer, got NULL");
    }
    return owner == ctx ||
           fail_op(ctx, NEAP_ERROR_HANDLE, "got %s from another context", check->subject);
}

static neap_verdict run(neap_ctx *ctx, struct request request, const neap_tensor *inputs,
                        const neap_check_options *options) {
    struct check check = {.call = {.op = "check_gradients", .ctx = ctx},
                          .subject = "",
                          .given = inputs,
                          .input_count = request.input_count};
    struct replica replica = {0};
    bool can_go_on = check_begin(&check, options) && name_subject(&check, &request);
    if (!check.options.model)
        check.options.model = request.layer;
    if (can_go_on && replica_open(&replica, &check)) {
        if (request.function)
            check_gradients(&check, request.function, check.options.user);
        else
            check_gradients(&check, request.op ? apply_op : call_layer, &request);
    }
    replica_close(&replica);
    return check_end(&check);
}

neap_verdict neap_check_gradients_with(neap_ctx *ctx, neap_function *function,
                                       const neap_tensor *inputs, int count,
                                       const neap_check_options *options) {
    return run(ctx, (struct request){.function = function, .input_count = count}, inputs, options);
}

neap_verdict neap_check_op_gradients_with(neap_ctx *ctx, const neap_op *op,
                                          const neap_tensor *inputs, int count,
                                          const neap_check_options *options) {
    return run(ctx, (struct request){.op = op, .input_count = count}, inputs, options);
}

neap_verdict neap_check_layer_gradients_with(neap_ctx *ctx, neap_layer *layer,
                                             const neap_tensor *inputs, int count,
                                             const neap_check_options *options) {
    return run(ctx, (struct request){.layer = layer, .input_count = count}, inputs, options);
}
