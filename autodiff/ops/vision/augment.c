/* Random crops, flips and drop-path, made of other ops. Every draw stays on the device. */
#include "autodiff/ops/vision/augment.h"

#include "neap/arrange.h"
#include "neap/augment.h"
#include "neap/ops.h"
#include "tensor/call.h"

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

/* `size` elements along the axis, from each example's own start. */
static neap_tensor cut_anywhere(neap_tensor x, int axis, int64_t size, neap_key key) {
    int32_t choices = (int32_t)(neap_dim(x, axis) - size + 1);
    neap_tensor starts =
        neap_random_integers(x.ctx, NEAP_I32, only_axis(x, BATCH_AXIS), 0, choices, key);
    neap_tensor piece = neap_slice(x, axis, 0, size);
    neap_tensor steps =
        neap_reshape(neap_range(x.ctx, NEAP_I32, 0, (double)size, 1), only_axis(piece, axis));
    return neap_gather(x, axis, neap_broadcast(neap_add(starts, steps), neap_shape_of(piece)));
}

static neap_tensor crop_axis(neap_tensor x, int axis, int64_t size, int64_t padding,
                             const neap_key *key) {
    neap_scope scope = neap_scope_open(x.ctx);
    neap_tensor padded = neap_pad(x, axis, padding, padding);
    int64_t centre = (neap_dim(padded, axis) - size) / 2;
    /* Counting axes from the end suits a mask that has no axis of channels. */
    return neap_scope_return(
        scope,
        key ? cut_anywhere(padded, axis, size, neap_fold_key(*key, (uint64_t)(neap_rank(x) - axis)))
            : neap_slice(padded, axis, centre, centre + size));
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
