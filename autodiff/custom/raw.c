/* Users' ops over raw buffers. */
#include "autodiff/custom/op.h"

#include "autodiff/custom/conduct.h"
#include "autodiff/in_ops.h"
#include "backends/kernels/math/element.h"
#include "runtime/memory/guard.h"
#include "runtime/options.h"
#include "tensor/call.h"
#include "tensor/view.h"

#include <inttypes.h>

static neap_buffer buffer_of(const struct tensor *x, neap_buffer outline) {
    outline.data = tensor_data(x);
    return outline;
}

/* Nobody knows the arithmetic or the bytes of a user's kernel. */
static const struct kernel_kind custom_kind = {.name = "custom"};

/* A call with all that it points to. The buffers are the inputs, the outputs, and in backward their
 * gradients. */
struct callback {
    neap_kernel *kernel;
    neap_kernel_call call;
    struct kernel_site site;
    int inputs, operands;
    neap_buffer buffers[4 * NEAP_MAX_OPERANDS];
};

static void run_callback(struct device *device, const void *args, void *scratch) {
    struct callback *callback = (struct callback *)args;
    neap_kernel_call call = callback->call;
    call.inputs = callback->buffers;
    call.outputs = callback->buffers + callback->inputs;
    if (call.input_gradients) {
        call.input_gradients = callback->buffers + callback->operands;
        call.output_gradients = call.input_gradients + callback->inputs;
    }
    callback->kernel(&call);
}

static void call_back(neap_ctx *ctx, void *data) {
    struct callback *callback = data;
    struct device *device = ctx->device;
    struct frame frame;
    frame_enter(ctx, &frame, ctx->frame);
    frame.path = callback->site.layer;
    frame.op = callback->site.op;
    callback->call.stream = device->backend->stream ? device->backend->stream(device) : NULL;
    device_check(ctx);
    if (is_healthy(ctx) && observer_needs(ctx).timing)
        time_call(ctx, &(struct device_call){.run = run_callback, .args = callback},
                  callback->site);
    else if (is_healthy(ctx))
        run_callback(device, callback, NULL);
    frame_leave(ctx);
}

static int append_buffers(neap_buffer *all, int used, const neap_buffer *buffers, int count) {
    if (buffers)
        memcpy(all + used, buffers, (size_t)count * sizeof *all);
    return buffers ? used + count : used;
}

/* A user's kernel is host code, and may do anything to the device's queue. */
static void call_kernel(const neap_op *op, neap_kernel *kernel, neap_kernel_call call) {
    int inputs = op->options.inputs, outputs = op->options.outputs;
    struct callback callback; /* of which most is never used, and so is not cleared */
    callback.kernel = kernel;
    callback.call = call;
    callback.site = kernel_site(op->ctx, &custom_kind);
    callback.inputs = append_buffers(callback.buffers, 0, call.inputs, inputs);
    callback.operands = append_buffers(callback.buffers, inputs, call.outputs, outputs);
    int used = append_buffers(callback.buffers, callback.operands, call.input_gradients, inputs);
    used = append_buffers(callback.buffers, used, call.output_gradients, outputs);
    size_t bytes = offsetof(struct callback, buffers) + (size_t)used * sizeof(neap_buffer);
    run_effect(op->ctx, (struct effect){call_back, &callback, bytes, .is_barrier = true});
}

/* Runs a callback, and then looks at the guards of the tensors that it may write, or NULLs. */
static void run_kernel(const neap_op *op, neap_kernel *kernel, neap_kernel_call call,
                       struct tensor *const *written, int count) {
    neap_ctx *ctx = call.ctx;
    struct buffer *scratch = buffer_new(ctx, (size_t)call.scratch_bytes, NEAP_MEMORY_WORKSPACE);
    if (!scratch)
        return;
    call.scratch = scratch->data;
    if (!lacks_values(ctx))
        call_kernel(op, kernel, call);
    for (int i = 0; i < count; i++)
        if (written[i])
            guard_written_buffer(ctx, written[i]->buffer);
    guard_written_buffer(ctx, scratch);
    buffer_release(ctx, scratch);
}

/* Leaves the outputs' shapes and dtypes, and the scratch that is wanted, in the call. */
static bool plan_outputs(const neap_op *op, const struct tensor *const *inputs,
                         neap_kernel_call *call) {
    for (int i = 0; i < op->options.outputs; i++)
        call->outputs[i] = outline_of(inputs[0]);
    if (op->options.shape_rule) {
        neap_kernel_call question = *call;
        op->options.shape_rule(&question);
        call->scratch_bytes = question.scratch_bytes;
    } else {
        for (int i = 1; i < op->options.inputs; i++)
            require_shape(inputs[i], inputs[0]->shape, "every input");
    }
    if (call->scratch_bytes < 0)
        fail_op(op->ctx, NEAP_ERROR_ARGUMENT, "asked for %" PRId64 " bytes of scratch",
                call->scratch_bytes);
    return is_healthy(op->ctx);
}

static void raw_forward(const neap_op *op, const struct tensor *const *inputs,
                        struct tensor **outputs) {
    neap_buffer in[NEAP_MAX_OPERANDS], out[NEAP_MAX_OPERANDS];
    neap_kernel_call call = {
        .ctx = op->ctx, .user = op->options.user, .inputs = in, .outputs = out};
    for (int i = 0; i < op->options.inputs; i++)
        in[i] = outline_of(inputs[i]);
    if (!plan_outputs(op, inputs, &call))
        return;

    const struct tensor *lent[NEAP_MAX_OPERANDS] = {0};
    for (int i = 0; i < op->options.inputs; i++) {
        lent[i] = conduct_lend(inputs[i]);
        in[i].data = tensor_data(lent[i]);
    }
    for (int i = 0; i < op->options.outputs; i++) {
        outputs[i] = conduct_poison(tensor_new(op->ctx, out[i].dtype, out[i].shape));
        if (!outputs[i])
            return;
        out[i] = buffer_of(outputs[i], outline_of(outputs[i]));
    }
    run_kernel(op, op->raw.forward, call, outputs, op->options.outputs);
    for (int i = 0; i < op->options.inputs; i++)
        conduct_compare(lent[i], inputs[i],
                        (struct charge){"overwrites its input", " in forward", i});
    for (int i = 0; i < op->options.outputs; i++)
        conduct_find_poison(outputs[i], (struct charge){"does not write its output", .number = i});

    struct application *application = op_record(op, inputs, outputs);
    if (application)
        application->scratch_bytes = call.scratch_bytes;
}

enum { NO_OPERAND = -1 };

static void look_for_writes(const struct node *node, const struct tensor *const *values,
                            const struct tensor *const *gradients, int poisoned) {
    int inputs = node->input_count;
    for (int i = 0; i < inputs + node->output_count && poisoned == NO_OPERAND; i++) {
        struct charge charge = {i < inputs ? "overwrites its input" : "overwrites its output",
                                " in backward", i < inputs ? i : i - inputs};
        conduct_compare(values[i], saved(node, i), charge);
        charge.deed = "overwrites the incoming gradient of its output";
        if (i >= inputs)
            conduct_compare(gradients[i], op_output_gradient(node, i - inputs), charge);
    }
}

/* The operands count the inputs and then the outputs. One of them may be replaced by poison. */
static void run_backward(const struct node *node, int poisoned, struct tensor **input_gradients) {
    const struct application *application = node->data;
    const neap_op *op = application->op;
    neap_buffer values[2 * NEAP_MAX_OPERANDS], gradients[2 * NEAP_MAX_OPERANDS];
    const struct tensor *lent[2 * NEAP_MAX_OPERANDS], *lent_gradients[2 * NEAP_MAX_OPERANDS];
    int inputs = node->input_count;
    uint32_t wanted = 0;
    for (int i = 0; i < inputs + node->output_count; i++) {
        neap_buffer outline = application->operands[i];
        lent[i] = i == poisoned ? conduct_poison(tensor_like(saved(node, i)))
                                : conduct_lend(saved(node, i));
        values[i] = buffer_of(lent[i], outline);
        if (i < inputs && is_float(outline.dtype))
            input_gradients[i] = tensor_full(op->ctx, outline.dtype, outline.shape, 0);
        lent_gradients[i] =
            i < inputs ? input_gradients[i] : conduct_lend(op_output_gradient(node, i - inputs));
        gradients[i] = buffer_of(lent_gradients[i], outline);
        wanted |= i < inputs && wants(node, i) ? NEAP_BIT(i) : 0;
    }
    neap_kernel_call call = {.ctx = op->ctx,
                             .user = op->options.user,
                             .inputs = values,
                             .outputs = values + inputs,
                             .output_gradients = gradients + inputs,
                             .input_gradients = gradients,
                             .scratch_bytes = application->scratch_bytes,
                             .wanted = wanted};
    run_kernel(op, op->raw.backward, call, input_gradients, inputs);
    if (is_watched(op->ctx))
        look_for_writes(node, lent, lent_gradients, poisoned);
}

/* The checker has saved everything. What the op did not ask for must make no difference. */
static void look_for_unsaved_reads(const struct node *node, struct tensor *const *gradients) {
    const neap_op_options *options = &((const struct application *)node->data)->op->options;
    int inputs = node->input_count;
    for (int i = 0; i < inputs + node->output_count && is_healthy(node->ctx); i++) {
        int number = i < inputs ? i : i - inputs;
        if (is_member(i < inputs ? options->saved_inputs : options->saved_outputs, number))
            continue;
        char deed[96];
        (void)snprintf(deed, sizeof deed, "reads its %s %d in backward, for the gradient of input",
                       i < inputs ? "input" : "output", number);
        const char *remark =
            i < inputs ? ", but .saved_inputs leaves it out" : ", but .saved_outputs leaves it out";
        struct tensor *again[NEAP_MAX_OPERANDS] = {0};
        run_backward(node, i, again);
        for (int input = 0; input < inputs; input++)
            conduct_compare(again[input], gradients[input], (struct charge){deed, remark, input});
    }
}

static void raw_backward(struct node *node) {
    const struct application *application = node->data;
    const neap_op *op = application->op;
    if (op->options.backward_in_ops && (records_derivatives(op->ctx) || !op->raw.backward)) {
        op_backward_in_ops(node, op->options.backward_in_ops);
        return;
    }
    if (records_derivatives(op->ctx)) {
        fail_op(op->ctx, NEAP_ERROR_ARGUMENT, "has no second derivative: give it .backward_in_ops");
        return;
    }
    if (!op->raw.backward) {
        fail_op(op->ctx, NEAP_ERROR_ARGUMENT,
                "has no backward function: give it one, or detach its inputs");
        return;
    }
    struct tensor *gradients[NEAP_MAX_OPERANDS] = {0};
    run_backward(node, NO_OPERAND, gradients);
    if (is_watched(op->ctx))
        look_for_unsaved_reads(node, gradients);
    for (int i = 0; i < node->input_count; i++)
        give(node, i, gradients[i]);
}

void neap_raw_op_defaults(neap_op_options *options, size_t size) {
    options_export(options, size, NEAP_RAW_OP_OPTIONS());
}

neap_op *neap_raw_op_with(neap_ctx *ctx, const char *name, neap_kernel *forward,
                          neap_kernel *backward, const neap_op_options *options) {
    static const struct op_kind raw_kind = {raw_forward, raw_backward};
    neap_op *op = op_new(ctx, name, &raw_kind, forward != NULL, NEAP_RAW_OP_OPTIONS(), options);
    if (op) {
        op->raw.forward = forward;
        op->raw.backward = backward;
    }
    return op;
}
