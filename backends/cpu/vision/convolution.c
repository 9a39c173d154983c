/* Chooses how to convolve: by Winograd's method or directly where those apply, and then with oneDNN
 * if the work pays for compiling its primitives. Unfolding takes the rest. */
#include "backends/cpu/vision/convolution.h"

#include "backends/cpu/onednn/onednn.h"
#include "backends/cpu/vision/thin.h"
#include "backends/cpu/vision/unfold.h"
#include "backends/cpu/vision/winograd.h"

enum { SMALL_CONVOLUTION = 1 << 16 }; /* multiply-adds */

/* oneDNN's generated code addresses an image and the weight with 32-bit byte offsets. */
enum { ONEDNN_MOST_FLOATS = 1 << 28 };

static bool suits_onednn(const struct convolution_shape *shape) {
    for (int axis = 0; axis < SPATIAL_AXES; axis++) {
        const struct slide *slide = &shape->sliding.axes[axis];
        if (most(slide->stride, most(slide->padding, slide->dilation)) > slide->in)
            return false;
    }
    for (enum operand operand = 0; operand < OPERAND_COUNT; operand++)
        if (operand_floats(shape, operand) > ONEDNN_MOST_FLOATS)
            return false;
    return shape->batch * out_plane(&shape->sliding) >=
           SMALL_CONVOLUTION / operand_floats(shape, OPERAND_WEIGHT);
}

static struct convolution job_of(const struct convolution_args *args, enum operand result) {
    return (struct convolution){
        .shape = &args->shape,
        .result = result,
        .data = {[OPERAND_X] = result == OPERAND_X ? args->dx : (void *)args->x,
                 [OPERAND_WEIGHT] = result == OPERAND_WEIGHT ? args->dweight : (void *)args->weight,
                 [OPERAND_Y] = result == OPERAND_Y ? args->y : (void *)args->dy},
        .bias = result == OPERAND_Y ? args->bias : NULL,
        .dtype = args->dtype};
}

enum method { WINOGRAD, THIN, ONEDNN, UNFOLDING };

static enum method choose_method(const struct convolution *job) {
    if (job->dtype != NEAP_F32)
        return UNFOLDING;
    if (TUNED(suits_winograd)(job->shape))
        return WINOGRAD;
    if (TUNED(is_thin)(job->shape))
        return THIN;
    return HAVE_ONEDNN && suits_onednn(job->shape) ? ONEDNN : UNFOLDING;
}

static size_t scratch_for(const struct device *device, struct convolution job) {
    switch (choose_method(&job)) {
    case WINOGRAD: return TUNED(winograd_scratch)(device, &job);
    case THIN: return TUNED(thin_scratch)(device, &job);
#if HAVE_ONEDNN
    case ONEDNN: return onednn_convolution_scratch(device, &job);
#endif
    default:
        return (job.dtype == NEAP_F32 ? TUNED(unfolding_scratch)
                                      : IN_F64(unfolding_scratch))(device, &job);
    }
}

static void convolve(struct device *device, struct convolution job, void *scratch) {
    switch (choose_method(&job)) {
    case WINOGRAD: TUNED(winograd)(device, &job, scratch); break;
    case THIN: TUNED(convolve_thin)(device, &job, scratch); break;
#if HAVE_ONEDNN
    case ONEDNN:
        note_provider(device, "oneDNN", NULL);
        onednn_convolve(device, &job, scratch);
        break;
#endif
    default:
        note_provider(device, OWN_KERNELS,
                      job.dtype == NEAP_F32 && suits_onednn(job.shape) ? LACKS_ONEDNN : NULL);
        (job.dtype == NEAP_F32 ? TUNED(unfold) : IN_F64(unfold))(device, &job, scratch);
    }
}

#define DEFINE_KERNEL(name, result)                                                                \
    size_t TUNED(name##_scratch)(const struct device *device,                                      \
                                 const struct convolution_args *args) {                            \
        return scratch_for(device, job_of(args, result));                                          \
    }                                                                                              \
    void TUNED(name)(struct device * device, const struct convolution_args *args, void *scratch) { \
        convolve(device, job_of(args, result), scratch);                                           \
    }
DEFINE_KERNEL(convolution, OPERAND_Y)
DEFINE_KERNEL(convolution_backward_input, OPERAND_X)
DEFINE_KERNEL(convolution_backward_weight, OPERAND_WEIGHT)
