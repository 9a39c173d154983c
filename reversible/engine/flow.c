/* Holds and replaces the tensors of a flow. */
#include "reversible/engine/flow.h"

#include "backends/kernels/math/element.h"
#include "tensor/compute.h"
#include "tensor/context.h"

void flow_clear(struct flow *flow) {
    for (int i = 0; i < flow->count; i++)
        tensor_release(flow->at[i]);
    *flow = (struct flow){0};
}

void flow_splice(struct flow *flow, int replaced, const struct tensor *const *tensors, int count) {
    struct flow held = {.count = count};
    for (int i = 0; i < count; i++)
        held.at[i] = tensor_hold(tensors[i]);
    for (int i = replaced; i < flow->count; i++) {
        held.at[held.count++] = flow->at[i];
        flow->at[i] = NULL;
    }
    flow_clear(flow);
    *flow = held;
}

void flow_set(struct flow *flow, const struct tensor *const *tensors, int count) {
    flow_splice(flow, flow->count, tensors, count);
}

void flow_copy(struct flow *flow, const struct flow *from) {
    flow_set(flow, flow_tensors(from), from->count);
}

void flow_put(struct flow *flow, int index, struct tensor *tensor) {
    if (!tensor)
        return;
    tensor_release(flow->at[index]);
    flow->at[index] = tensor_adopt(tensor);
}

void flow_densify(struct flow *flow, int index) {
    if (flow->at[index] && !tensor_is_dense(flow->at[index]))
        flow_put(flow, index, tensor_copy(flow->at[index]));
}

void flow_unshare(struct flow *flow, int index) {
    if (flow->at[index] && !tensor_is_exclusive(flow->at[index]))
        flow_put(flow, index, tensor_copy(flow->at[index]));
}

void flow_to_streams(struct flow *flow, struct stream_format format, struct fault_site site) {
    for (int i = 0; i < flow->count; i++) {
        const struct tensor *x = flow->at[i];
        if (x && !is_float(x->dtype))
            fail_at(x->ctx, site.path, NEAP_ERROR_DTYPE, "%s must be f32 or f64, got %s", site.op,
                    neap_dtype_name(x->dtype));
        else if (x && !is_stream(x))
            flow_put(flow, i, stream_from(format, x, site));
    }
}
