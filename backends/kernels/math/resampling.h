/* The geometry of upsampling along one axis, shared by every back end. It is in integers, so that
 * they all choose the same neighbours. */
#ifndef NEAP_BACKENDS_KERNELS_MATH_RESAMPLING_H
#define NEAP_BACKENDS_KERNELS_MATH_RESAMPLING_H

#include "backends/kernels/math/portable.h"

/* Output o lies at (start + o * step) / unit among the inputs, or at the first or last of them if
 * that is outside. `in` and `out` are from 1 to 2^31 - 1. */
struct resampling {
    int64_t in, out, start, step, unit;
    bool blends; /* the two inputs around that place; otherwise takes the one at or before it */
};

/* An output is (1 - share) of input `left` and `share` of the next, which is not read for 0. */
struct blend {
    int64_t left;
    double share;
};

KERNEL_INLINE struct blend blend_of(const struct resampling *axis, int64_t out) {
    int64_t place = axis->start + out * axis->step;
    struct blend blend = {place > 0 ? place / axis->unit : 0, 0};
    if (axis->blends && place > 0 && blend.left < axis->in - 1)
        blend.share = (double)(place % axis->unit) / (double)axis->unit;
    return blend;
}

/* The first output whose `left` is at least `in`, or axis->out if there is none. */
KERNEL_INLINE int64_t first_output_from(const struct resampling *axis, int64_t in) {
    if (in <= 0 || in >= axis->in)
        return in <= 0 ? 0 : axis->out;
    int64_t distance = in * axis->unit - axis->start;
    int64_t first = distance > 0 ? (distance - 1) / axis->step + 1 : 0;
    return first < axis->out ? first : axis->out;
}

#endif
