/* Registers users' ops, holds each call to what the op declared, and puts it on the tape. */
#include "autodiff/custom/op.h"

#include "autodiff/custom/conduct.h"
#include "autodiff/in_ops.h"
#include "backends/kernels/math/element.h"
#include "neap/ops.h"
#include "runtime/options.h"
#include "tensor/call.h"

#include <stdlib.h>

static bool is_valid_name(const char *name) {
    size_t length = name ? strnlen(name, LONGEST_OP_NAME + 1) : 0;
    for (size_t i = 0; i < length; i++)
        if ((unsigned char)name[i] < ' ' || name[i] == '\x7f')
            return false;
    return length > 0 && length <= LONGEST_OP_NAME;
}

static bool check_declaration(neap_ctx *ctx, const char *name, bool has_forward,
                              const neap_op_options *options) {
    if (!is_valid_name(name))
        return fail(ctx, NEAP_ERROR_ARGUMENT, "an op needs a name of 1 to %d printable bytes",
                    LONGEST_OP_NAME);
    if (!has_forward)
        return fail(ctx, NEAP_ERROR_ARGUMENT, "%s has no forward function", name);
    if (options->inputs < 1 || options->inputs > NEAP_MAX_OPERANDS || options->outputs < 1 ||
        options->outputs > NEAP_MAX_OPERANDS)
        return fail(ctx, NEAP_ERROR_ARGUMENT,
                    "%s must have 1 to %d inputs and as many outputs, got %d and %d", name,
                    NEAP_MAX_OPERANDS, options->inputs, options->outputs);
    if (options->dtypes == 0 || options->devices == 0)
        return fail(ctx, NEAP_ERROR_ARGUMENT, "%s declares no %s: name each with NEAP_BIT", name,
                    options->dtypes == 0 ? "dtypes" : "devices");
    return true;
}

/* The callback sees the key and the mode that the forward call saw. */
static void run_backward(struct node *node) {
    const struct application *application = node->data;
    struct frame *frame = node->ctx->frame;
    frame->key = application->key;
    frame->window = application->window;
    frame->training = application->training;
    application->op->kind->backward(node);
}

static void destroy(struct resource *resource) {
    free(CONTAINER_OF(resource, neap_op, resource));
}

neap_op *op_new(neap_ctx *ctx, const char *name, const struct op_kind *kind, bool has_forward,
                const neap_op_options *defaults, const neap_op_options *given) {
    neap_op_options options = *defaults;
    if (!is_healthy(ctx) || !options_overlay(ctx, "neap_op_options", &options, given) ||
        !check_declaration(ctx, name, has_forward, &options))
        return NULL;
    neap_op *op = host_allocate(ctx, 1, sizeof *op);
    if (!op)
        return NULL;
    int operands = options.inputs + options.outputs;
    *op = (neap_op){.ctx = ctx, .kind = kind, .options = options};
    op->node_type = (struct node_type){.name = op->name,
                                       .saved_count = operands,
                                       .data_bytes = sizeof(struct application) +
                                                     (size_t)operands * sizeof(neap_buffer),
                                       .backward = run_backward,
                                       .in_ops = run_backward};
    (void)snprintf(op->name, sizeof op->name, "%s", name);
    context_own(ctx, &op->resource, destroy);
    return op;
}

struct application *op_record(const neap_op *op, const struct tensor *const *inputs,
                              struct tensor *const *outputs) {
    neap_ctx *ctx = op->ctx;
    const neap_op_options *options = &op->options;
    if (!will_record(ctx, inputs, options->inputs))
        return NULL;
    struct node *node = node_new(ctx, &op->node_type, inputs, options->inputs, options->outputs);
    if (!node)
        return NULL;

    struct application *application = node->data;
    application->op = op;
    application->type = op->node_type;
    node->type = &application->type;
    application->key = ctx->frame->key;
    application->window = ctx->frame->window;
    application->training = ctx->frame->training;
    bool saves_all = is_watched(ctx); /* to see what backward really reads */
    for (int i = 0; i < options->inputs; i++) {
        application->operands[i] = outline_of(inputs[i]);
        save(node, i, saves_all || is_member(options->saved_inputs, i) ? inputs[i] : NULL);
    }
    for (int i = 0; i < options->outputs; i++) {
        application->operands[options->inputs + i] = outline_of(outputs[i]);
        save(node, options->inputs + i,
             saves_all || is_member(options->saved_outputs, i) ? outputs[i] : NULL);
        if (is_float(outputs[i]->dtype))
            node_attach(node, i, outputs[i]);
    }
    bool is_kept = node->origin.references > 1; /* by an output */
    node_release(node);
    return is_kept ? application : NULL;
}

const struct tensor *op_output_gradient(const struct node *node, int output) {
    const struct application *application = node->data;
    const neap_buffer *outline = &application->operands[node->input_count + output];
    if (!is_float(outline->dtype))
        return NULL;
    const struct tensor *gradient = output_gradient(node, output);
    return gradient ? gradient : tensor_full(node->ctx, outline->dtype, outline->shape, 0);
}

static void give_checked(struct node *node, int input, neap_tensor handle) {
    const struct application *application = node->data;
    const neap_buffer *outline = &application->operands[input];
    struct call call = {.op = node->type->name, .ctx = node->ctx};
    const struct tensor *gradient = call_optional(&call, handle);
    if (!gradient)
        return;
    if (gradient->dtype == outline->dtype && shape_equal(gradient->shape, outline->shape))
        give(node, input, gradient);
    else
        fail_op(node->ctx, gradient->dtype == outline->dtype ? NEAP_ERROR_SHAPE : NEAP_ERROR_DTYPE,
                "gave a gradient of %s %s for input %d, which is %s %s",
                neap_dtype_name(gradient->dtype), SHAPE_TEXT(gradient->shape), input,
                neap_dtype_name(outline->dtype), SHAPE_TEXT(outline->shape));
}

void op_backward_in_ops(struct node *node, neap_op_backward *backward) {
    const neap_op *op = ((const struct application *)node->data)->op;
    neap_tensor inputs[NEAP_MAX_OPERANDS] = {0}, outputs[NEAP_MAX_OPERANDS] = {0};
    neap_tensor output_gradients[NEAP_MAX_OPERANDS] = {0}, input_gradients[NEAP_MAX_OPERANDS] = {0};
    for (int i = 0; i < node->input_count; i++)
        if (is_member(op->options.saved_inputs, i))
            inputs[i] = saved_input(node, i, i);
    for (int i = 0; i < node->output_count; i++) {
        const struct tensor *output = saved(node, node->input_count + i);
        if (is_member(op->options.saved_outputs, i))
            outputs[i] = is_float(output->dtype) ? as_output(node, i, output)
                                                 : handle_of(tensor_view(output));
        output_gradients[i] = handle_of(tensor_alias(op_output_gradient(node, i)));
    }
    if (is_healthy(op->ctx))
        backward(inputs, outputs, output_gradients, input_gradients, op->options.user);
    for (int i = 0; i < node->input_count; i++)
        give_checked(node, i, input_gradients[i]);
}

static bool check_call(const neap_op *op, int input_count, int output_count) {
    neap_ctx *ctx = op->ctx;
    const neap_op_options *options = &op->options;
    if (input_count != options->inputs || output_count != options->outputs)
        return fail(ctx, NEAP_ERROR_SHAPE, "%s takes %d in and gives %d out, not %d and %d",
                    op->name, options->inputs, options->outputs, input_count, output_count);
    if (!is_member(options->devices, ctx->device->queued ? NEAP_DEVICE_CUDA : NEAP_DEVICE_HOST))
        return fail(ctx, NEAP_ERROR_DEVICE, "%s does not run on %s: see its .devices", op->name,
                    ctx->device->name);
    return true;
}

static bool check_dtypes(const neap_op *op, const struct tensor *const *inputs, int count) {
    const struct tensor *first_float = NULL;
    for (int i = 0; i < count; i++) {
        const struct tensor *x = inputs[i];
        if (!is_member(op->options.dtypes, (int)x->dtype))
            return fail_op(op->ctx, NEAP_ERROR_DTYPE,
                           "does not take %s, which input %d is: see its .dtypes",
                           neap_dtype_name(x->dtype), i);
        if (is_float(x->dtype) && !require_same_dtype(x, first_float))
            return false;
        first_float = is_float(x->dtype) && !first_float ? x : first_float;
    }
    return true;
}

/* A recorded cast of x if it is of dtype `from`, and otherwise x. */
static struct tensor *convert(const struct tensor *x, neap_dtype from, neap_dtype to) {
    return x && x->dtype == from ? resolve(neap_cast(handle_of(x), to), "cast") : tensor_alias(x);
}

/* Under the gradient checker, an op without f64 runs in f32 while all around it stays f64. */
static bool must_narrow(const neap_op *op, const struct tensor *const *inputs, int count) {
    bool has_doubles = false;
    for (int i = 0; i < count; i++)
        has_doubles |= inputs[i]->dtype == NEAP_F64;
    return has_doubles && tape_of(op->ctx)->probing &&
           (op->options.dtypes & NEAP_FLOATS) == NEAP_BIT(NEAP_F32);
}

static void apply(const neap_op *op, const struct tensor **inputs, int count,
                  struct tensor **outputs) {
    bool is_narrowed = must_narrow(op, inputs, count);
    if (is_narrowed)
        tape_of(op->ctx)->narrow_op = op->name;
    for (int i = 0; is_narrowed && i < count; i++)
        inputs[i] = convert(inputs[i], NEAP_F64, NEAP_F32);
    if (is_healthy(op->ctx) && check_dtypes(op, inputs, count))
        op->kind->forward(op, inputs, outputs);
    for (int i = 0; is_narrowed && i < op->options.outputs; i++)
        outputs[i] = convert(outputs[i], NEAP_F32, NEAP_F64);
}

neap_status neap_apply_op_many(const neap_op *op, const neap_tensor *inputs, int input_count,
                               neap_tensor *outputs, int output_count) {
    input_count = inputs ? input_count : 0;
    output_count = outputs ? output_count : 0;
    if (!op) {
        neap_ctx *ctx = input_count > 0 ? inputs[0].ctx : NULL;
        fail(ctx, NEAP_ERROR_ARGUMENT, "the op to apply is NULL: its builder failed");
        for (int i = 0; i < output_count; i++)
            outputs[i] = failed_handle(ctx);
        return ctx ? ctx->status : NEAP_ERROR_ARGUMENT;
    }
    struct call call = {.op = op->name, .ctx = op->ctx};
    const struct tensor *operands[NEAP_MAX_OPERANDS] = {0};
    struct tensor *results[NEAP_MAX_OPERANDS] = {0};
    bool has_operands = check_call(op, input_count, output_count);
    for (int i = 0; has_operands && i < input_count; i++) {
        operands[i] = call_operand(&call, inputs[i]);
        has_operands = operands[i] != NULL;
    }
    if (call_begin(&call) && has_operands) {
        op->ctx->frame->op = op->name; /* also inside a composite op */
        apply(op, operands, input_count, results);
    }
    return call_end_many(&call, results, output_count, outputs);
}

neap_tensor neap_apply_op(const neap_op *op, neap_tensor x) {
    neap_apply_op_many(op, &x, 1, &x, 1);
    return x;
}
