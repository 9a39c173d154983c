/* Softplus and its derivative, in f32 on the host. */
#include "softplus.h"

#include <math.h>

static void forward(const neap_kernel_call *call) {
    const float *x = call->inputs[0].data;
    float *y = call->outputs[0].data;
    for (int64_t i = 0; i < call->inputs[0].count; i++)
        y[i] = fmaxf(x[i], 0) + log1pf(expf(-fabsf(x[i]))); /* exp cannot overflow */
}

/* The slope is sigmoid(x), which is 1 - exp(-y). So the tape need only keep the output. */
static void backward(const neap_kernel_call *call) {
    const float *y = call->outputs[0].data, *dy = call->output_gradients[0].data;
    float *dx = call->input_gradients[0].data;
    for (int64_t i = 0; i < call->outputs[0].count; i++)
        dx[i] = -expm1f(-y[i]) * dy[i];
}

neap_op *softplus_op(neap_ctx *ctx) {
    return neap_raw_op(ctx, "softplus", forward, backward, .dtypes = NEAP_BIT(NEAP_F32),
                       .devices = NEAP_BIT(NEAP_DEVICE_HOST), .saved_inputs = 0);
}
