/* The copies of its inputs that a captured function works on. */
#include "capture/capture.h"

#include "tensor/compute.h"

/* A kernel's bits may depend on strides, so the copy keeps them, unless they skip elements. */
static struct tensor *copy_with_layout(const struct tensor *x) {
    int64_t reach = 1;
    for (int axis = 0; axis < x->shape.rank; axis++)
        reach += (x->shape.dims[axis] - 1) * x->strides[axis];
    if (x->count == 0 || reach > x->count || tensor_is_dense(x))
        return tensor_copy(x);
    struct tensor *elements = tensor_view(x);
    if (!elements)
        return NULL;
    elements->shape = NEAP_SHAPE(reach);
    elements->strides[0] = 1;
    elements->count = reach;
    struct tensor *copy = tensor_copy(elements);
    tensor_release(elements);
    if (copy) {
        copy->shape = x->shape;
        memcpy(copy->strides, x->strides, sizeof copy->strides);
        copy->count = x->count;
    }
    return copy;
}

bool capture_take_inputs(struct call *call, const neap_tensor *given, int count,
                         struct capture_inputs *inputs) {
    if (count < 0 || count > NEAP_MAX_PORTS)
        return fail_op(call->ctx, NEAP_ERROR_ARGUMENT, "takes 0 to %d inputs, got %d",
                       NEAP_MAX_PORTS, count);
    if (count > 0 && !given)
        return fail_op(call->ctx, NEAP_ERROR_ARGUMENT, "got NULL for its inputs");
    *inputs = (struct capture_inputs){.count = count};
    for (int i = 0; i < count && is_healthy(call->ctx); i++) {
        const struct tensor *x = call_optional(call, given[i]);
        inputs->at[i] = x ? copy_with_layout(x) : NULL;
    }
    return is_healthy(call->ctx);
}

void capture_lend_inputs(const struct capture_inputs *inputs, neap_tensor handles[NEAP_MAX_PORTS]) {
    for (int i = 0; i < NEAP_MAX_PORTS; i++)
        handles[i] = handle_of(tensor_view(inputs->at[i]));
}

void capture_check_inputs(neap_ctx *ctx, const struct capture_inputs *inputs) {
    for (int i = 0; i < inputs->count; i++)
        if (inputs->at[i] && inputs->at[i]->buffer->version > 0)
            fail(ctx, NEAP_ERROR_ARGUMENT,
                 "the captured function wrote to input %d, which is only a copy: return the new "
                 "values as an output",
                 i);
}
