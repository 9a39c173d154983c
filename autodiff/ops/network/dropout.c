/* Dropout. The derivative is the same op with the same key, so no mask is kept. */
#include "autodiff/backward.h"
#include "neap/nn.h"
#include "tensor/call.h"
#include "tensor/random.h"
#include "tensor/storage/narrow.h"
#include "tensor/view.h"

static struct tensor *masked(const struct tensor *x, struct dropout_args args) {
    args.is_narrow = is_narrow(x);
    args.x = tensor_data(tensor_packed(x));
    struct tensor *out = tensor_new_stored(x->ctx, x->dtype, x->shape, args.is_narrow);
    args.out = tensor_data(out);
    if (x->count > 0)
        launch_dropout(x->ctx, &args);
    return out;
}

static struct tensor *dropout_tangent(const struct node *node, const struct tensor *x) {
    return masked(x, *(const struct dropout_args *)node->data);
}

static void dropout_backward(struct node *node) {
    give(node, 0, dropout_tangent(node, output_gradient(node, 0)));
}

static const struct node_type dropout_type = {.name = "dropout",
                                              .data_bytes = sizeof(struct dropout_args),
                                              .backward = dropout_backward,
                                              .tangent = dropout_tangent};

static struct tensor *dropout(const struct tensor *x, double rate, neap_key key) {
    if (!(rate >= 0 && rate <= 1))
        fail_op(x->ctx, NEAP_ERROR_ARGUMENT, "wants a rate from 0 to 1, got %g", rate);
    if (!is_healthy(x->ctx) || !require_float(x))
        return NULL;
    struct dropout_args args = {.dtype = x->dtype,
                                .count = x->count,
                                .key = key,
                                .first = window_offset(x->ctx->frame->window, x->count),
                                .threshold = dropout_threshold(rate),
                                .scale = dropout_scale(rate)};
    struct tensor *out = masked(x, args);
    save_data(RECORD(&dropout_type, out, x), &args);
    return out;
}

neap_tensor neap_apply_dropout(neap_tensor x, double rate, neap_key key) {
    struct call call = {.op = "dropout", .takes_narrow = true};
    const struct tensor *tensor = call_operand(&call, x);
    return call_end(&call, call_begin(&call) ? dropout(tensor, rate, key) : NULL);
}
