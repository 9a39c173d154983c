/* A flow: the tensors between two blocks of a stack, or their gradients. It holds them outside any
 * scope. Values are streams, or still floats after an ordinary layer; a NULL gradient is zero. */
#ifndef NEAP_REVERSIBLE_ENGINE_FLOW_H
#define NEAP_REVERSIBLE_ENGINE_FLOW_H

#include "neap/layer.h"
#include "tensor/stream.h"

struct flow {
    int count;
    struct tensor *at[NEAP_MAX_PORTS];
};

void flow_clear(struct flow *flow);

/* Replaces the flow with views of `tensors`, which may be its own or NULL. */
void flow_set(struct flow *flow, const struct tensor *const *tensors, int count);
void flow_copy(struct flow *flow, const struct flow *from);

/* The same for only its first `replaced` tensors. The rest move along, and must fit. */
void flow_splice(struct flow *flow, int replaced, const struct tensor *const *tensors, int count);

/* Replaces one tensor with `tensor` itself, which leaves its scope. NULL does nothing. */
void flow_put(struct flow *flow, int index, struct tensor *tensor);

/* Makes a tensor dense, or also safe to change in place, by copying it if need be. */
void flow_densify(struct flow *flow, int index);
void flow_unshare(struct flow *flow, int index);

/* Rounds whatever is not yet a stream. */
void flow_to_streams(struct flow *flow, struct stream_format format, struct fault_site site);

static inline const struct tensor *const *flow_tensors(const struct flow *flow) {
    return (const struct tensor *const *)flow->at;
}

#endif
