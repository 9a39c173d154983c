/* Takes a checked function's gradients with neap_gradients. */
#include "autodiff/check/second.h"

#include "autodiff/check/difference.h"
#include "autodiff/node.h"
#include "neap/autodiff.h"
#include "neap/ops.h"
#include "tensor/compute.h"
#include "tensor/values.h"

#include <stdlib.h>

/* Those of the first-order check. */
static neap_tensor weights_like(neap_tensor y) {
    double *values = host_allocate(y.ctx, (size_t)neap_count(y) + 1, sizeof *values);
    if (!values)
        return failed_handle(y.ctx);
    draw_weights(values, neap_count(y), 0);
    struct tensor *weights = tensor_from_host(y.ctx, NEAP_F64, neap_shape_of(y), values);
    free(values);
    return handle_of(tensor_cast(weights, neap_dtype_of(y)));
}

/* One for each target that has a variable, for the caller to free. */
static neap_tensor *gradients_of(const struct check *check, neap_tensor y, neap_tensor seed,
                                 int *count) {
    neap_tensor *tensors = host_allocate(y.ctx, (size_t)check->target_count, sizeof *tensors);
    *count = 0;
    for (int i = 0; tensors && i < check->target_count; i++)
        if (check->targets[i].variable)
            tensors[(*count)++] = handle_of(check->targets[i].variable);
    if (neap_needs_grad(y))
        neap_gradients(&y, 1, tensors, *count, tensors, .output_gradients = &seed, .record = true);
    else
        for (int i = 0; i < *count; i++)
            tensors[i] = neap_mul_scalar(tensors[i], 0);
    return tensors;
}

/* The seed moves with the output, or a linear op's derivative would be a constant, and its
 * dependence on the incoming gradient would go unchecked. */
neap_tensor recorded_gradients(const neap_tensor *inputs, void *user) {
    const struct gradient_function *self = user;
    neap_tensor y = self->function(inputs, self->user);
    if (!is_healthy(self->check->call.ctx))
        return y;
    int count;
    neap_tensor *gradients =
        gradients_of(self->check, y, neap_add(weights_like(y), neap_tanh(y)), &count);
    for (int i = 0; i < count; i++)
        gradients[i] =
            neap_cast(neap_reshape(gradients[i], NEAP_SHAPE(neap_count(gradients[i]))), NEAP_F64);
    neap_tensor all = neap_concatenate(gradients, count, 0);
    free(gradients);
    return all;
}

static struct finding compare_with_plain(const struct check *check, const struct tensor *recorded,
                                         const struct tensor *plain) {
    struct finding finding = {0};
    double *values = host_allocate(plain->ctx, (size_t)plain->count + 1, 2 * sizeof *values);
    if (values && tensor_to_host(recorded, NEAP_F64, values) &&
        tensor_to_host(plain, NEAP_F64, values + plain->count))
        finding =
            finding_between(values, values + plain->count, plain->count,
                            check->report.relative_tolerance, check->report.absolute_tolerance);
    free(values);
    return finding;
}

bool recording_changes_nothing(struct gradient_function *self) {
    struct check *check = self->check;
    neap_ctx *ctx = check->call.ctx;
    int scope = scope_open(ctx, true), count = 0;
    neap_tensor y = handle_of(subject_call(
        &(struct subject){ctx, self->function, check->inputs, self->user, .may_give_f32 = true}));
    neap_tensor *gradients =
        is_healthy(ctx) ? gradients_of(check, y, weights_like(y), &count) : NULL;
    struct tally tally = {0};
    for (int i = 0, next = 0; gradients && i < check->target_count && is_healthy(ctx); i++)
        if (check->targets[i].variable)
            tally_add(&tally, i,
                      compare_with_plain(check, resolve(gradients[next++], check->call.op),
                                         check->targets[i].gradient));
    free(gradients);
    scope_close(ctx, scope);
    if (tally.wrong_count > 0)
        check_conclude(check, &tally,
                       (struct wording){.fault = "the derivative in ops is wrong",
                                        .actual = "it gives",
                                        .expected = "backward gives"});
    return is_healthy(ctx) && tally.wrong_count == 0;
}
