/* A cache's growing tensors. */
#include "layers/sequence/cache_store.h"

#include "tensor/call.h"
#include "tensor/compute.h"
#include "tensor/view.h"

#include <inttypes.h>

static int64_t least(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static int64_t most(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static struct tensor *steps_of(const struct cache_store *store, struct store_rows rows,
                               int64_t first, int64_t count) {
    return tensor_slice(tensor_slice(store->tensor, store->axis, first, count), 0, rows.first,
                        rows.count);
}

static void replace_tensor(struct cache_store *store, struct tensor *tensor) {
    tensor_release(store->tensor);
    store->tensor = tensor_adopt(tensor);
}

static bool check_steps(const struct cache_store *store, const struct tensor *x,
                        struct appending how) {
    struct store_rows rows = how.rows;
    if (how.axis == 0 || x->shape.dims[0] != rows.count || rows.first < 0 ||
        rows.first + rows.count > rows.total)
        return fail_op(x->ctx, NEAP_ERROR_SHAPE,
                       "wants the call's batch of %" PRId64 " first and the steps on another axis, "
                       "got axis %d of %s",
                       rows.total, how.axis, SHAPE_TEXT(x->shape));
    if (!store->tensor)
        return true;
    if (how.axis != store->axis)
        return fail_op(x->ctx, NEAP_ERROR_ARGUMENT, "got axis %d for a slot that had axis %d",
                       how.axis, store->axis);
    neap_shape shape = store->tensor->shape;
    shape.dims[0] = rows.count;
    shape.dims[how.axis] = x->shape.dims[how.axis];
    return require_same_dtype(store->tensor, x) && require_shape(x, shape, "new steps");
}

/* Doubling keeps the copying to a constant amount per step. Steps beyond reach are left behind. */
static bool make_room(struct cache_store *store, const struct tensor *x, struct appending how) {
    int axis = how.axis;
    int64_t steps = x->shape.dims[axis], kept = least(store->held, how.reach);
    if (store->tensor && store->held + steps <= store->tensor->shape.dims[axis])
        return true;
    neap_shape shape = x->shape;
    shape.dims[0] = how.rows.total;
    shape.dims[axis] = most(kept + most(kept, steps), least(how.capacity, how.reach));
    struct tensor *larger = tensor_new(x->ctx, x->dtype, shape);
    if (store->tensor)
        tensor_copy_into(tensor_slice(larger, axis, 0, kept),
                         tensor_slice(store->tensor, axis, store->held - kept, kept));
    if (!is_healthy(x->ctx))
        return false;
    replace_tensor(store, larger);
    store->axis = axis;
    store->held = kept;
    return true;
}

struct tensor *store_append(struct cache_store *store, const struct tensor *x,
                            struct appending how) {
    if (!shape_axis(x->ctx, x->shape, &how.axis) || !check_steps(store, x, how) ||
        !make_room(store, x, how))
        return NULL;
    store->pending = x->shape.dims[how.axis];
    tensor_copy_into(steps_of(store, how.rows, store->held, store->pending), x);
    int64_t earlier = least(store->held, how.reach);
    return steps_of(store, how.rows, store->held - earlier, earlier + store->pending);
}

struct tensor *store_recall(const struct cache_store *store, struct store_rows rows) {
    return steps_of(store, rows, 0, store->held);
}

void store_settle(struct cache_store *store, bool keep) {
    if (keep) {
        store->held += store->pending;
        store->is_settled = store->tensor != NULL;
    } else if (!store->is_settled) {
        replace_tensor(store, NULL);
    }
    store->pending = 0;
}

void store_reorder(struct cache_store *store, const struct tensor *rows) {
    const struct tensor *old = store->tensor;
    if (!old)
        return;
    neap_shape shape = old->shape;
    shape.dims[0] = rows->count;
    struct tensor *picked = tensor_new(old->ctx, old->dtype, shape);
    if (picked && picked->count > 0)
        launch_gather(old->ctx, &(struct gather_args){.dtype = old->dtype,
                                                      .index_dtype = rows->dtype,
                                                      .whole_rows = true,
                                                      .outer = 1,
                                                      .size = old->shape.dims[0],
                                                      .picks = rows->count,
                                                      .inner = shape_span(shape, 1, shape.rank),
                                                      .indices = tensor_data(rows),
                                                      .table = tensor_data(old),
                                                      .picked = tensor_data(picked),
                                                      .fault = fault_target(old->ctx)});
    replace_tensor(store, picked);
}
