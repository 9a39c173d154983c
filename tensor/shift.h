/* Cuts a piece out of a tensor that is padded with zeros along an axis, or puts one back. */
#ifndef NEAP_TENSOR_SHIFT_H
#define NEAP_TENSOR_SHIFT_H

#include "tensor/tensor.h"

struct cut {
    int axis;
    int64_t padding; /* before the first element; a negative one skips some */
};

/* The result has `shape`, which is x's but for the axis. `starts` is NULL, or has an int32 for each
 * index of the first axis, by which that one's piece starts later. NULL for x gives NULL. */
struct tensor *tensor_shift(const struct tensor *x, const struct tensor *starts, struct cut cut,
                            neap_shape shape, bool backwards);

#endif
