/* Evaluates a user's function around a point. */
#include "autodiff/difference.h"

#include "autodiff/backward.h"
#include "tensor/call.h"
#include "tensor/philox.h"
#include "tensor/values.h"

#include <float.h>
#include <stdlib.h>

void draw_weights(double *values, int64_t count, uint64_t seed) {
    for (int64_t i = 0; i < count; i++) {
        double centered = unit_interval(random_word(neap_make_key(seed), (uint64_t)i)) - 0.5;
        values[i] = centered + copysign(0.5, centered);
    }
}

/* A frame of its own gives every call the same random keys. Calling it a replay keeps layers' state
 * as it is. */
static const struct tensor *call_function(const struct subject *subject) {
    neap_ctx *ctx = subject->ctx;
    if (!is_healthy(ctx))
        return NULL;
    struct frame frame;
    frame_enter(ctx, &frame, ctx->frame);
    frame.replaying = true;
    neap_tensor result = subject->function(subject->inputs, subject->user);
    frame_leave(ctx);

    struct call call = {.op = "check_gradients", .ctx = ctx};
    const struct tensor *output = call_operand(&call, result);
    if (!output)
        fail_op(ctx, NEAP_ERROR_HANDLE, "got no tensor from the function");
    return is_healthy(ctx) && require_dtype(output, NEAP_F64, "an output") ? output : NULL;
}

static void differentiate(struct subject *subject, const struct tensor *output) {
    neap_ctx *ctx = subject->ctx;
    subject->output_shape = output->shape;
    subject->weights = host_allocate(ctx, (size_t)output->count, 3 * sizeof(double));
    if (!subject->weights)
        return;
    subject->center = subject->weights + output->count;
    subject->outputs = subject->center + output->count;
    draw_weights(subject->weights, output->count, 0);
    tensor_to_host(output, NEAP_F64, subject->center);

    const struct tensor *weights = tensor_from_host(ctx, NEAP_F64, output->shape, subject->weights);
    struct node *root = backward_root(ctx, &output, 1);
    if (root)
        backward_run(root, &weights);
    node_release(root);
}

bool subject_open(struct subject *subject) {
    int scope = scope_open(subject->ctx, true);
    const struct tensor *output = call_function(subject);
    if (output)
        differentiate(subject, output);
    scope_close(subject->ctx, scope);
    return is_healthy(subject->ctx);
}

void subject_close(struct subject *subject) {
    free(subject->weights);
}

/* The slope from the center to `distance` along the line. Outputs are subtracted one by one, before
 * they are summed, so that those which do not move add no rounding. */
static double slope_to(struct subject *subject, const struct line *line, double distance,
                       double *noise) {
    for (int64_t i = 0; i < line->tensor->count; i++)
        line->moved[i] = line->origin[i] + distance * line->direction[i];
    tensor_upload(line->tensor, line->moved);

    int scope = scope_open(subject->ctx, false);
    const struct tensor *output = call_function(subject);
    bool has_outputs = output && require_shape(output, subject->output_shape, "every output") &&
                       tensor_to_host(output, NEAP_F64, subject->outputs);
    scope_close(subject->ctx, scope);

    double rise = 0;
    for (int64_t i = 0; has_outputs && i < shape_count(subject->output_shape); i++) {
        if (subject->outputs[i] == subject->center[i])
            continue;
        rise += subject->weights[i] * (subject->outputs[i] - subject->center[i]);
        *noise += DBL_EPSILON * fabs(subject->center[i] / distance);
    }
    return rise / distance;
}

struct difference difference_along(struct subject *subject, const struct line *line, double step) {
    double noise = 0;
    double right = slope_to(subject, line, step, &noise);
    double left = slope_to(subject, line, -step, &noise);
    return (struct difference){(left + right) / 2, fabs(right - left), noise};
}
