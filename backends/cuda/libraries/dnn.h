/* The adapter to cuDNN's convolutions. dnn_absent.cpp takes its place in a build without cuDNN. */
#ifndef NEAP_BACKENDS_CUDA_LIBRARIES_DNN_H
#define NEAP_BACKENDS_CUDA_LIBRARIES_DNN_H

#include "backends/cuda/device/gpu.h"

namespace neap_cuda {

extern const bool HAS_DNN;

/* "cuDNN 9.19.0", or that it was left out. */
void dnn_describe(char *text, size_t bytes);

/* A plan of cuDNN's, or why there is none, as a provider's `passed_over`. Having none is no
 * failure, but a failure also gives none. */
template <typename Plan> struct dnn_choice {
    const Plan *plan;
    const char *passed_over;

    void note(gpu *gpu, neap_dtype dtype, neap_precision precision) const {
        note_provider(gpu, plan ? "cuDNN" : OWN_KERNELS,
                      plan ? why_no_tensor_cores(gpu, dtype, precision) : passed_over);
    }
};

#define DNN_TOO_LARGE "cuDNN: the sizes are past its 32-bit limits"
#define DNN_TOO_GREEDY "cuDNN: it wants too much workspace for this shape"

/* Every operand has this alignment, so that addresses never choose the code that runs. */
constexpr size_t DNN_ALIGNMENT = GPU_CONVOLUTION_ALIGNMENT;

/* Each stands for the tensor or for its gradient. */
enum dnn_operand : int32_t { DNN_X, DNN_WEIGHT, DNN_Y, DNN_OPERANDS };

/* All that chooses an algorithm. It has no padding, so that it can be compared as bytes. */
struct dnn_problem {
    convolution_shape shape;
    neap_dtype dtype;
    dnn_operand result; /* computed from the other two: overwritten, or for the weight, added to */
    int64_t allows_tf32;

    int64_t elements(dnn_operand operand) const {
        if (operand == DNN_WEIGHT)
            return shape.out_channels * (shape.in_channels / shape.groups) *
                   tap_count(&shape.sliding);
        return shape.batch * (operand == DNN_X ? shape.in_channels * in_plane(&shape.sliding)
                                               : shape.out_channels * out_plane(&shape.sliding));
    }
    size_t bytes(dnn_operand operand) const {
        return size_t(elements(operand)) * element_bytes(dtype);
    }
};

struct dnn_plan {
    dnn_problem problem;
    int algorithm;
    size_t workspace_bytes;
    const char *passed_over; /* NULL if there is an algorithm */
};

/* Valid until the next call. The first call loads cuDNN. */
dnn_choice<dnn_plan> dnn_find_plan(gpu *gpu, const dnn_problem &problem);

void dnn_convolve(gpu *gpu, const dnn_plan &plan, void *const operands[DNN_OPERANDS],
                  void *workspace);

void dnn_close(gpu *gpu);

} // namespace neap_cuda

#endif
