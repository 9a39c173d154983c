/* Random crops, flips and drop-path. Every draw stays on the device. */
#include "autodiff/ops/vision/augment.h"

#include "autodiff/backward.h"
#include "neap/arrange.h"
#include "neap/augment.h"
#include "neap/ops.h"
#include "tensor/call.h"
#include "tensor/shift.h"
#include "tensor/view.h"

#include <inttypes.h>

/* x's shape, with 1 for every axis but one. */
static neap_shape only_axis(neap_tensor x, int axis) {
    neap_shape shape = neap_shape_of(x);
    for (int other = 0; other < shape.rank; other++)
        shape.dims[other] = other == axis ? shape.dims[axis] : 1;
    return shape;
}

struct complaint check_crop(neap_shape size, int64_t padding) {
    return check_sliding(&(struct sliding_request){size, .padding = NEAP_SHAPE(padding)});
}

static bool check_room(const struct tensor *x, neap_shape size, int64_t padding) {
    struct complaint complaint = check_crop(size, padding);
    if (complaint.text[0])
        return fail_op(x->ctx, NEAP_ERROR_ARGUMENT, "%s", complaint.text);
    int first = x->shape.rank - size.rank;
    bool fits = first > BATCH_AXIS;
    for (int i = 0; fits && i < size.rank; i++) {
        int64_t length = x->shape.dims[first + i];
        fits = length >= size.dims[i] - 2 * padding && length < INT32_MAX - 2 * padding;
    }
    return fits || fail_op(x->ctx, NEAP_ERROR_SHAPE,
                           "cannot cut %s out of each example of %s, padded by %" PRId64,
                           SHAPE_TEXT(size), SHAPE_TEXT(x->shape), padding);
}

enum { STARTS, SAVED_COUNT };

static void cut_backward(struct node *node) {
    if (wants(node, 0))
        give(node, 0,
             tensor_shift(output_gradient(node, 0), saved(node, STARTS),
                          *(const struct cut *)node->data, input_port(node, 0)->shape, true));
}

static struct tensor *cut_tangent(const struct node *node, const struct tensor *x) {
    return tensor_shift(x, saved(node, STARTS), *(const struct cut *)node->data,
                        node->outputs[0].shape, false);
}

static const struct node_type cut_type = {.name = "random_crop",
                                          .saved_count = SAVED_COUNT,
                                          .data_bytes = sizeof(struct cut),
                                          .backward = cut_backward,
                                          .tangent = cut_tangent};

/* `size` elements along the axis, from each example's own start. */
static neap_tensor cut_anywhere(neap_tensor handle, struct cut cut, int64_t size, neap_key key) {
    neap_shape shape = neap_shape_of(handle);
    int32_t choices = (int32_t)(shape.dims[cut.axis] + 2 * cut.padding - size + 1);
    /* Counting axes from the end suits a mask that has no axis of channels. */
    key = neap_fold_key(key, (uint64_t)(shape.rank - cut.axis));
    neap_tensor drawn =
        neap_random_integers(handle.ctx, NEAP_I32, only_axis(handle, BATCH_AXIS), 0, choices, key);
    const struct tensor *x = resolve(handle, cut_type.name),
                        *starts = resolve(drawn, cut_type.name);
    shape.dims[cut.axis] = size;
    struct tensor *out = tensor_shift(x, starts, cut, shape, false);
    struct node *node = RECORD(&cut_type, out, x);
    save_data(node, &cut);
    save(node, STARTS, starts);
    return handle_of(out);
}

static neap_tensor cut_centre(neap_tensor x, struct cut cut, int64_t size) {
    neap_tensor padded = neap_pad(x, cut.axis, cut.padding, cut.padding);
    int64_t start = (neap_dim(padded, cut.axis) - size) / 2;
    return neap_slice(padded, cut.axis, start, start + size);
}

static neap_tensor crop_axis(neap_tensor x, int axis, int64_t size, int64_t padding,
                             const neap_key *key) {
    neap_scope scope = neap_scope_open(x.ctx);
    struct cut cut = {axis, padding};
    return neap_scope_return(scope,
                             key ? cut_anywhere(x, cut, size, *key) : cut_centre(x, cut, size));
}

neap_tensor crop_examples(neap_tensor x, neap_shape size, int64_t padding, const neap_key *key) {
    struct call call = {.op = "random_crop"};
    const struct tensor *input = call_operand(&call, x);
    if (!call_begin(&call) || !check_room(input, size, padding))
        return call_end(&call, NULL);
    neap_tensor y = handle_of(input);
    for (int i = 0; i < size.rank; i++)
        y = crop_axis(y, input->shape.rank - size.rank + i, size.dims[i], padding, key);
    return call_end_handle(&call, y);
}

neap_tensor neap_apply_random_crop(neap_tensor x, neap_shape size, int64_t padding, neap_key key) {
    return crop_examples(x, size, padding, &key);
}

static bool check_flip(const struct tensor *x, int axis) {
    return shape_axis(x->ctx, x->shape, &axis) &&
           (axis != BATCH_AXIS ||
            fail_op(x->ctx, NEAP_ERROR_SHAPE, "cannot flip the batch axis of %s",
                    SHAPE_TEXT(x->shape)));
}

neap_tensor neap_apply_random_flip(neap_tensor x, int axis, neap_key key) {
    struct call call = {.op = "random_flip"};
    const struct tensor *input = call_operand(&call, x);
    if (!call_begin(&call) || !check_flip(input, axis))
        return call_end(&call, NULL);
    neap_tensor flips = neap_random_integers(x.ctx, NEAP_BOOL, only_axis(x, BATCH_AXIS), 0, 2, key);
    return call_end_handle(&call, neap_where(flips, neap_flip(x, axis), x));
}

static bool check_examples(const struct tensor *x) {
    return x->shape.rank > 0 ? require_float(x)
                             : fail_op(x->ctx, NEAP_ERROR_SHAPE, "wants [batch, ..], got a scalar");
}

neap_tensor neap_apply_drop_path(neap_tensor x, double rate, neap_key key) {
    struct call call = {.op = "drop_path"};
    const struct tensor *input = call_operand(&call, x);
    if (!call_begin(&call) || !check_examples(input))
        return call_end(&call, NULL);
    neap_tensor ones = neap_ones(x.ctx, input->dtype, only_axis(x, BATCH_AXIS));
    return call_end_handle(&call, neap_mul(x, neap_apply_dropout(ones, rate, key)));
}
