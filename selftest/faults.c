/* The self-test of the kernels that look for bad data: each must find what is put in its way. */
#include "runtime/context.h"
#include "selftest/samples.h"
#include "selftest/self_test.h"

enum { COUNT = 70001, WIDTH = 8 };

/* The bad value comes last, past any whole vector or block. */
static neap_tensor ending_with(neap_ctx *ctx, neap_dtype dtype, double value) {
    return neap_pad(neap_zeros(ctx, dtype, NEAP_SHAPE(COUNT)), 0, 0, 1, .value = value);
}

static void make_nan(neap_ctx *ctx) {
    neap_tensor x = ending_with(ctx, NEAP_F32, -1);
    neap_set_nan_detection(ctx, true);
    neap_sqrt(x);
}

static void look_up_past_the_end(neap_ctx *ctx) {
    neap_apply_embedding(ending_with(ctx, NEAP_I64, 2),
                         neap_zeros(ctx, NEAP_F32, NEAP_SHAPE(2, 1)));
}

static void scale_by_calls(neap_layer *self, const neap_tensor *inputs, neap_tensor *outputs,
                           void *calls) {
    outputs[0] = neap_mul_scalar(inputs[0], ++*(int *)calls);
}

static void recompute_an_impure_branch(neap_ctx *ctx) {
    int calls = 0;
    neap_layer *stack = neap_reversible(neap_root(ctx), "stack");
    neap_layer *coupling = neap_coupling(stack, NULL);
    neap_callback(coupling, "f", scale_by_calls, .user = &calls);
    neap_linear(coupling, "g", WIDTH, WIDTH);
    neap_tensor x = neap_variable(noise(ctx, NEAP_F32, NEAP_SHAPE(3, WIDTH), 1));
    neap_backward(neap_sum(neap_call(stack, x)));
}

static void multiply_by_zero(neap_ctx *ctx) {
    neap_layer *stack = neap_reversible(neap_root(ctx), "stack");
    neap_layer *coupling = neap_affine_coupling(stack, NULL);
    neap_activation(coupling, "s", neap_neg);
    neap_activation(coupling, "t", neap_neg);
    neap_call(stack, ending_with(ctx, NEAP_F32, 200));
}

void test_faults(struct self_test *run) {
    static const struct {
        const char *name;
        void (*provoke)(neap_ctx *ctx);
        neap_status status;
    } tests[] = {
        {"nan_is_found", make_nan, NEAP_ERROR_NOT_FINITE},
        {"bad_index_is_found", look_up_past_the_end, NEAP_ERROR_INDEX},
        {"zero_factor_is_found", multiply_by_zero, NEAP_ERROR_NOT_FINITE},
        {"impure_replay_is_found", recompute_an_impure_branch, NEAP_ERROR_REPLAY},
    };
    for (int i = 0; i < COUNT_OF(tests); i++) {
        struct verdict verdict = {0};
        if (!self_test_begin(run, "fault", tests[i].name))
            continue;
        neap_ctx *ctx = self_test_open(run, ON_DEVICE_WATCHED, NEAP_F32);
        tests[i].provoke(ctx);
        neap_status status = neap_synchronize(ctx);
        if (status != tests[i].status)
            verdict_fail(&verdict, "%s",
                         status == NEAP_OK ? "the fault went unnoticed" : neap_message(ctx));
        self_test_close(run, ctx);
        self_test_record(run, &verdict);
        self_test_end(run);
    }
}
