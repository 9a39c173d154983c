/* The kernels for images: convolution, pooling, resampling, and the norms with a weight for each
 * channel. The rules in kernels.h hold here too. An image is [channels, plane], where the plane is
 * its spatial axes in row-major order. */
#ifndef NEAP_BACKENDS_KERNELS_VISION_H
#define NEAP_BACKENDS_KERNELS_VISION_H

#include "backends/kernels/gpu_scratch.h"
#include "backends/kernels/math/resampling.h"
#include "backends/kernels/math/sliding.h"
#include "neap/tensor.h"

/* Without padding bytes, so that caches may compare it with memcmp. Groups divide both counts of
 * channels. */
struct convolution_shape {
    int64_t batch, in_channels, out_channels, groups;
    struct sliding sliding;
};

/* Between x [batch, in_channels, in plane] and y [batch, out_channels, out plane], through weight
 * [out_channels, in_channels / groups, taps]. Each group of outputs reads its own group of inputs.
 *   convolution:                 writes y from x, weight and bias [out_channels] or NULL.
 *   convolution_backward_input:  writes dx from dy and weight.
 *   convolution_backward_weight: adds to dweight, from x and dy. */
struct convolution_args {
    neap_dtype dtype;
    neap_precision precision;
    struct convolution_shape shape;
    const void *x, *weight, *bias, *dy;
    void *y, *dx, *dweight;
};

enum pooling { POOL_MAX, POOL_AVERAGE, POOL_AVERAGE_WITH_PADDING };

enum { NO_WINNER = -1 };

/* Between x [planes, in plane] and y [planes, out plane].
 *   pool:          writes y from x.
 *   pool_backward: writes dx from dy.
 * An average is its window's sum over window_terms. For a maximum, pool writes and pool_backward
 * reads `winners`, in y's shape: the tap of the first NaN or else of the first largest element. A
 * window that holds only padding gives minus infinity and NO_WINNER. */
struct pool_args {
    neap_dtype dtype;
    enum pooling pooling;
    int64_t planes;
    struct sliding sliding;
    const void *x, *dy;
    void *y, *dx;
    int32_t *winners;
};

/* Between x [outer, axis.in, inner] and y [outer, axis.out, inner].
 *   resample:          writes y from x.
 *   resample_backward: writes dx from dy. */
struct resample_args {
    neap_dtype dtype;
    int64_t outer, inner;
    struct resampling axis;
    const void *x, *dy;
    void *y, *dx;
};

/* y = (x - mean) / sqrt(variance + eps) * scale + shift for x [batch, channels, plane], where scale
 * and shift are [channels], and mean and variance have an element for each set of planes.
 *   channel_norm:          writes y and, unless they are `fixed`, mean and the biased variance.
 *   channel_norm_backward: reads x, scale, mean, variance and dy; writes dx, and adds to dscale and
 *                          dshift. No gradient flows through fixed statistics.
 * With `relu`, a negative y becomes 0. Backward then also reads shift, works y out again, and takes
 * dy as 0 unless y > 0. scale, shift, dx, dscale and dshift may each be NULL. */
struct channel_norm_args {
    neap_dtype dtype;
    bool fixed, relu;
    int64_t batch, channels, plane;
    int64_t groups; /* a set is one group of one example; or for 0, one channel of every example */
    double eps;
    const void *x, *scale, *shift, *dy;
    void *y, *mean, *variance, *dx, *dscale, *dshift;
};

/* Member m of set s is plane s * set_step + m * member_step. Plane p has channel p % channels. */
struct plane_sets {
    int64_t count, members, set_step, member_step;
};

KERNEL_INLINE struct plane_sets plane_sets_of(const struct channel_norm_args *args) {
    int64_t members = args->groups ? args->channels / args->groups : args->batch;
    struct plane_sets by_group = {args->batch * args->groups, members, members, 1};
    struct plane_sets by_channel = {args->channels, members, 1, args->channels};
    return args->groups ? by_group : by_channel;
}

KERNEL_INLINE int64_t member_plane(struct plane_sets sets, int64_t set, int64_t member) {
    return set * sets.set_step + member * sets.member_step;
}

struct convolution_sizes {
    int64_t x, weight, y;
};

HOST_INLINE struct convolution_sizes convolution_sizes_of(const struct convolution_shape *shape) {
    struct convolution_sizes sizes = {
        shape->batch * shape->in_channels * in_plane(&shape->sliding),
        shape->out_channels * shape->in_channels / shape->groups * tap_count(&shape->sliding),
        shape->batch * shape->out_channels * out_plane(&shape->sliding)};
    return sizes;
}

HOST_INLINE struct cost convolution_cost(const struct convolution_args *args) {
    struct convolution_sizes sizes = convolution_sizes_of(&args->shape);
    int64_t terms = args->shape.in_channels / args->shape.groups * tap_count(&args->shape.sliding);
    return cost_of(
        2 * (double)sizes.y * (double)terms,
        array_bytes(args->dtype, sizes.x + sizes.y + (1 + present(args->dweight)) * sizes.weight));
}

enum { GPU_CONVOLUTION_ALIGNMENT = 32 };

/* The plug-in takes no algorithm that wants more. */
HOST_INLINE size_t most_convolution_workspace(const struct convolution_shape *shape,
                                              neap_dtype dtype) {
    struct convolution_sizes sizes = convolution_sizes_of(shape);
    return (1U << 20) + 2 * (size_t)(sizes.x + sizes.weight + sizes.y) * element_bytes(dtype);
}

/* The library's workspace, and stand-ins for these three operands. */
HOST_INLINE size_t convolving_gpu_scratch(const struct convolution_args *args,
                                          struct gpu_traits gpu, const void *x, const void *weight,
                                          const void *y) {
    struct convolution_sizes sizes = convolution_sizes_of(&args->shape);
    size_t most = most_convolution_workspace(&args->shape, args->dtype),
           element = element_bytes(args->dtype);
    return gpu_array_bytes(gpu.library_bytes < most ? gpu.library_bytes : most, 1) +
           stand_in_bytes(x, GPU_CONVOLUTION_ALIGNMENT, (size_t)sizes.x * element) +
           stand_in_bytes(weight, GPU_CONVOLUTION_ALIGNMENT, (size_t)sizes.weight * element) +
           stand_in_bytes(y, GPU_CONVOLUTION_ALIGNMENT, (size_t)sizes.y * element);
}

HOST_INLINE size_t convolution_gpu_scratch(const struct convolution_args *args,
                                           struct gpu_traits gpu) {
    return convolving_gpu_scratch(args, gpu, args->x, args->weight, args->y);
}

HOST_INLINE size_t convolution_backward_input_gpu_scratch(const struct convolution_args *args,
                                                          struct gpu_traits gpu) {
    return convolving_gpu_scratch(args, gpu, args->dx, args->weight, args->dy);
}

HOST_INLINE size_t convolution_backward_weight_gpu_scratch(const struct convolution_args *args,
                                                           struct gpu_traits gpu) {
    return convolving_gpu_scratch(args, gpu, args->x, args->dweight, args->dy);
}

HOST_INLINE struct cost pool_cost(const struct pool_args *args) {
    int64_t outputs = args->planes * out_plane(&args->sliding);
    return cost_of(0, array_bytes(args->dtype, args->planes * in_plane(&args->sliding) + outputs) +
                          present(args->winners) * array_bytes(NEAP_I32, outputs));
}

HOST_INLINE size_t pool_backward_gpu_scratch(const struct pool_args *args, struct gpu_traits gpu) {
    return args->pooling == POOL_MAX
               ? 0
               : (size_t)out_plane(&args->sliding) * element_bytes(args->dtype);
}

HOST_INLINE struct cost resample_cost(const struct resample_args *args) {
    return cost_of(
        0, array_bytes(args->dtype, args->outer * (args->axis.in + args->axis.out) * args->inner));
}

HOST_INLINE struct cost channel_norm_cost(const struct channel_norm_args *args) {
    int64_t count = args->batch * args->channels * args->plane;
    return cost_of((double)count, (2 + present(args->dx)) * array_bytes(args->dtype, count));
}

/* Two sums for each plane, and for each set. */
HOST_INLINE size_t channel_norm_gpu_scratch(const struct channel_norm_args *args,
                                            struct gpu_traits gpu) {
    size_t sums = 2 * element_bytes(args->dtype);
    return gpu_array_bytes(sums, args->batch * args->channels) +
           gpu_array_bytes(sums, plane_sets_of(args).count);
}

#define channel_norm_backward_gpu_scratch channel_norm_gpu_scratch

#define FOR_EACH_VISION_KERNEL(KERNEL)                                                       \
    KERNEL(convolution, convolution_args, convolution_cost, SCRATCH, LIBRARY_SCRATCH, PLAIN) \
    KERNEL(convolution_backward_input, convolution_args, convolution_cost, SCRATCH,          \
           LIBRARY_SCRATCH, PLAIN)                                                           \
    KERNEL(convolution_backward_weight, convolution_args, convolution_cost, SCRATCH,         \
           LIBRARY_SCRATCH, PLAIN)                                                           \
    KERNEL(pool, pool_args, pool_cost, SCRATCH, NO_SCRATCH, PLAIN)                           \
    KERNEL(pool_backward, pool_args, pool_cost, SCRATCH, SCRATCH, PLAIN)                     \
    KERNEL(resample, resample_args, resample_cost, SCRATCH, NO_SCRATCH, PLAIN)               \
    KERNEL(resample_backward, resample_args, resample_cost, SCRATCH, NO_SCRATCH, PLAIN)      \
    KERNEL(channel_norm, channel_norm_args, channel_norm_cost, SCRATCH, SCRATCH, PLAIN)      \
    KERNEL(channel_norm_backward, channel_norm_args, channel_norm_cost, SCRATCH, SCRATCH, PLAIN)

#endif
