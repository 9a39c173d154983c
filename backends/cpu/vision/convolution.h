/* What the ways of convolving share. The three kernels link the same three operands, and differ in
 * which of them they compute from the other two. */
#ifndef NEAP_BACKENDS_CPU_VISION_CONVOLUTION_H
#define NEAP_BACKENDS_CPU_VISION_CONVOLUTION_H

#include "backends/cpu/device/parallel.h"

/* Each stands for the tensor or for its gradient. */
enum operand { OPERAND_X, OPERAND_WEIGHT, OPERAND_Y, OPERAND_COUNT };

/* Only unfolding takes f64, whose `data` then points to doubles. Only data[result] is written:
 * overwritten, or for the weight, added to. */
struct convolution {
    const struct convolution_shape *shape;
    enum operand result;
    float *data[OPERAND_COUNT];
    const float *bias;
    neap_dtype dtype;
};

/* The floats in one example of x or y, or in the whole weight. */
static inline int64_t operand_floats(const struct convolution_shape *shape, enum operand operand) {
    if (operand == OPERAND_WEIGHT)
        return shape->out_channels * (shape->in_channels / shape->groups) *
               tap_count(&shape->sliding);
    return operand == OPERAND_X ? shape->in_channels * in_plane(&shape->sliding)
                                : shape->out_channels * out_plane(&shape->sliding);
}

/* Each part of the batch has its own sums, so there are fewer of a large weight. The batch can be
 * cut into `units`. */
static inline int weight_gradient_parts(const struct convolution_shape *shape, int64_t units) {
    enum { SUM_FLOATS = 1 << 18 };
    int64_t weight = operand_floats(shape, OPERAND_WEIGHT);
    int64_t worthwhile =
        worthwhile_tasks(shape->batch * out_plane(&shape->sliding), product_cost(weight));
    return parts_up_to(least(least(units, worthwhile), most(2, SUM_FLOATS / weight)));
}

static inline void add_floats(float *restrict sums, const float *restrict terms, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        sums[i] += terms[i];
}

/* onednn_convolution.c, which is only in builds with oneDNN. Asking for the scratch also makes the
 * primitives, and must come first. */
size_t onednn_convolution_scratch(const struct device *device, const struct convolution *job);
void onednn_convolve(struct device *device, const struct convolution *job, void *scratch);

#endif
