/* Evaluates a user's function around a point. */
#include "autodiff/check/difference.h"

#include "autodiff/backward.h"
#include "backends/kernels/math/element.h"
#include "backends/kernels/math/philox.h"
#include "neap/ops.h"
#include "tensor/call.h"
#include "tensor/compute.h"
#include "tensor/values.h"

#include <float.h>
#include <stdlib.h>

double weight_at(uint64_t seed, int64_t index) {
    double centered = unit_interval(random_word(neap_make_key(seed), (uint64_t)index)) - 0.5;
    return centered + copysign(0.5, centered);
}

void draw_weights(double *values, int64_t count, uint64_t seed) {
    for (int64_t i = 0; i < count; i++)
        values[i] = weight_at(seed, i);
}

neap_tensor join_outputs(neap_ctx *ctx, const neap_tensor *outputs, int count) {
    neap_tensor parts[NEAP_MAX_PORTS];
    int floats = 0;
    for (int i = 0; i < count && is_healthy(ctx); i++)
        if (is_float(neap_dtype_of(outputs[i])))
            parts[floats++] = neap_reshape(outputs[i], NEAP_SHAPE(neap_count(outputs[i])));
    return floats > 0 && count > 1 ? neap_concatenate(parts, floats, 0) : outputs[0];
}

/* A frame of its own gives every call the same random keys. Calling it a recomputation keeps
 * layers' state as it is. */
const struct tensor *subject_call(const struct subject *subject) {
    neap_ctx *ctx = subject->ctx;
    if (!is_healthy(ctx))
        return NULL;
    struct frame frame;
    frame_enter(ctx, &frame, ctx->frame);
    frame.recomputing = true;
    frame.precision = NEAP_PRECISION_F32; /* differences would drown in rounding */
    neap_tensor result = subject->function(subject->inputs, subject->user);
    frame_leave(ctx);

    struct call call = {.op = "check_gradients", .ctx = ctx};
    const struct tensor *output = call_operand(&call, result);
    if (!output)
        fail_op(ctx, NEAP_ERROR_HANDLE, "got no tensor from the function");
    else if (!subject->may_give_f32 || output->dtype != NEAP_F32)
        require_dtype(output, NEAP_F64, "an output");
    return is_healthy(ctx) ? output : NULL;
}

static void differentiate(struct subject *subject, const struct tensor *output) {
    neap_ctx *ctx = subject->ctx;
    if (output->dtype == NEAP_F32 || tape_of(ctx)->narrow_op)
        subject->precision = NEAP_F32;
    subject->output_shape = output->shape;
    subject->weights = host_allocate(ctx, (size_t)output->count, 3 * sizeof(double));
    if (!subject->weights)
        return;
    subject->center = subject->weights + output->count;
    subject->outputs = subject->center + output->count;
    draw_weights(subject->weights, output->count, 0);
    tensor_to_host(output, NEAP_F64, subject->center);

    const struct tensor *weights = tensor_cast(
        tensor_from_host(ctx, NEAP_F64, output->shape, subject->weights), output->dtype);
    struct node *root = backward_root(ctx, &output, 1);
    if (root)
        backward_run(root, &weights);
    node_release(root);
}

bool subject_open(struct subject *subject) {
    int scope = scope_open(subject->ctx, true);
    uint64_t began = subject->ctx->clock;
    const struct tensor *output = subject_call(subject);
    subject->takes_gradients = tape_of(subject->ctx)->last_query > began;
    if (output)
        differentiate(subject, output);
    scope_close(subject->ctx, scope);
    return is_healthy(subject->ctx);
}

void subject_close(struct subject *subject) {
    free(subject->weights);
}

bool subject_evaluate(struct subject *subject) {
    int scope = scope_open(subject->ctx, subject->takes_gradients);
    const struct tensor *output = subject_call(subject);
    bool has_outputs = output && require_shape(output, subject->output_shape, "every output") &&
                       tensor_to_host(output, NEAP_F64, subject->outputs);
    scope_close(subject->ctx, scope);
    return has_outputs;
}

double subject_epsilon(const struct subject *subject) {
    return subject->precision == NEAP_F32 ? FLT_EPSILON : DBL_EPSILON;
}

void line_move(const struct line *line, double distance) {
    const struct tensor *x = line->tensor;
    for (int64_t i = 0; i < x->count; i++) {
        double shift = distance * line->direction[i];
        double value = shift == 0 ? line->origin[i] : line->origin[i] + shift; /* keeps -0 */
        if (x->dtype == NEAP_F32)
            ((float *)line->moved)[i] = (float)value;
        else
            ((double *)line->moved)[i] = value;
    }
    struct device *device = x->ctx->device;
    device->backend->upload(device, tensor_data(x), line->moved,
                            (size_t)x->count * neap_dtype_size(x->dtype));
}

/* The slope from the center to `distance` along the line. Outputs are subtracted one by one, before
 * they are summed, so that those which do not move add no rounding. Those that do round
 * independently, so their noise adds in quadrature. */
static double slope_to(struct subject *subject, const struct line *line, double distance,
                       double *noise) {
    line_move(line, distance);
    if (!subject_evaluate(subject))
        return 0;
    double rise = 0;
    for (int64_t i = 0, count = shape_count(subject->output_shape); i < count; i++) {
        double center = subject->center[i];
        if (isnan(center))
            fail_op(subject->ctx, NEAP_ERROR_NOT_FINITE, "got NaN as an output");
        if (subject->outputs[i] == center)
            continue;
        rise += subject->weights[i] * (subject->outputs[i] - center);
        *noise = hypot(*noise, 2 * subject_epsilon(subject) * center / distance);
    }
    return rise / distance;
}

struct difference difference_along(struct subject *subject, const struct line *line, double step) {
    double noise = 0;
    double right = slope_to(subject, line, step, &noise);
    double left = slope_to(subject, line, -step, &noise);
    double slope = (left + right) / 2;
    noise += subject_epsilon(subject) * fabs(slope) / step; /* the moved input is rounded too */
    return (struct difference){slope, fabs(right - left), noise};
}
