/* Carries tensors forward from chunk to chunk of a sequence, and their gradients back. */
#include "layers/sequence/carry.h"

#include "autodiff/backward.h"
#include "tensor/call.h"
#include "tensor/compute.h"
#include "tensor/storage/narrow.h"
#include "tensor/view.h"

#include <stdlib.h>

/* One tensor over the whole sequence. */
struct carried {
    struct tensor *values, *gradient; /* the second is NULL until backward */
    int axis;
    int64_t references;
};

static void carried_release(struct carried *carried) {
    if (--carried->references > 0)
        return;
    tensor_release(carried->values);
    tensor_release(carried->gradient);
    free(carried);
}

/* The result has the steps from `from` to `end`, of which those from `first` on are new. */
struct append {
    struct carried *carried;
    int64_t from, first, end;
};

static void append_backward(struct node *node) {
    const struct append *append = node->data;
    struct carried *carried = append->carried;
    if (!carried->gradient)
        carried->gradient =
            tensor_adopt(tensor_full(node->ctx, carried->values->dtype, carried->values->shape, 0));
    const struct tensor *all = carried->gradient;
    tensor_add_into(tensor_slice(all, carried->axis, append->from, append->end - append->from),
                    output_gradient(node, 0));
    give(node, 0, tensor_slice(all, carried->axis, append->first, append->end - append->first));
}

static void append_release(struct node *node) {
    const struct append *append = node->data;
    if (append->carried)
        carried_release(append->carried);
}

static const struct node_type append_type = {.name = "carry",
                                             .data_bytes = sizeof(struct append),
                                             .backward = append_backward,
                                             .release = append_release};

static void add_carried(struct carry *carry, const struct tensor *x, int axis) {
    neap_ctx *ctx = x->ctx;
    struct carried **list = host_grow(ctx, carry->list, carry->count, sizeof(struct carried *));
    carry->list = list ? list : carry->list;
    struct carried *carried = list ? host_allocate(ctx, 1, sizeof *carried) : NULL;
    if (!carried)
        return;
    neap_shape whole = x->shape;
    whole.dims[axis] = carry->steps;
    *carried = (struct carried){tensor_adopt(tensor_new_stored(ctx, x->dtype, whole, is_narrow(x))),
                                NULL, axis, 1};
    list[carry->count++] = carried;
}

static struct carried *next_carried(struct carry *carry, const struct tensor *x, int axis) {
    if (carry->first == 0 && carry->next == carry->count)
        add_carried(carry, x, axis);
    if (!is_healthy(x->ctx))
        return NULL;
    struct carried *carried = carry->next < carry->count ? carry->list[carry->next++] : NULL;
    neap_shape whole = x->shape;
    whole.dims[axis] = carry->steps;
    if (carried && carried->axis == axis && carried->values->dtype == x->dtype &&
        shape_equal(carried->values->shape, whole) &&
        x->shape.dims[axis] <= carry->steps - carry->first)
        return carried;
    fail(x->ctx, NEAP_ERROR_SHAPE,
         "the layer is declared causal, so each chunk of a sequence must append its own steps to "
         "the same tensors, but one appended %s",
         SHAPE_TEXT(x->shape));
    return NULL;
}

static struct tensor *append(struct carry *carry, const struct tensor *x, int axis, int64_t reach) {
    struct carried *carried =
        shape_axis(x->ctx, x->shape, &axis) ? next_carried(carry, x, axis) : NULL;
    if (!carried)
        return NULL;
    int64_t first = carry->first, end = first + x->shape.dims[axis];
    struct append append = {carried, first > reach ? first - reach : 0, first, end};
    tensor_copy_into(tensor_slice(carried->values, axis, first, end - first), x);
    if (carry->next == carry->stops_after)
        carry_end_call(carry, x->ctx);
    struct tensor *seen = tensor_slice(carried->values, axis, append.from, end - append.from);
    struct node *node = RECORD(&append_type, seen, x);
    save_data(node, &append);
    carried->references += node != NULL;
    return seen;
}

neap_tensor carry_append(struct carry *carry, neap_tensor x, int axis, int64_t reach) {
    struct call call = {.op = "cache_append", .takes_narrow = true};
    const struct tensor *tensor = call_operand(&call, x);
    return call_end(&call, call_begin(&call) ? append(carry, tensor, axis, reach) : NULL);
}

/* While an error sticks, the rest of the layer's ops do nothing. */
void carry_end_call(struct carry *carry, neap_ctx *ctx) {
    carry->next = 0;
    if (carry->stops_after > 0 && is_healthy(ctx)) {
        fail(ctx, NEAP_ERROR_ARGUMENT, "the rest of this call is not needed");
        carry->has_stopped = true;
    }
}

void carry_resume(struct carry *carry, neap_ctx *ctx) {
    if (carry->has_stopped)
        error_withdraw(ctx);
    carry->has_stopped = false;
}

void carry_clear(struct carry *carry) {
    for (size_t i = 0; i < carry->count; i++)
        carried_release(carry->list[i]);
    free(carry->list);
    *carry = (struct carry){0};
}
