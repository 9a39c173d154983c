/* Every op on the dry device, forward and backward. */
#include "tests/autodiff/ops/trials.h"

static int64_t peak_of(const struct trial *trial, neap_ctx *ctx, neap_memory_kind kind) {
    neap_scope scope = neap_scope_open(ctx);
    struct storage storage = make_storage(ctx, trial);
    for (int i = 0; i < storage.count; i++)
        if (holds_floats(storage.tensors[i]))
            storage.tensors[i] = neap_variable(storage.tensors[i]);
    neap_reset_peaks(ctx);
    neap_tensor y = call_case(storage.tensors, &storage);
    if (neap_needs_grad(y))
        neap_backward(neap_sum(y));
    require_ok(trial_name(trial), ctx);
    neap_scope_close(scope);
    return neap_peak_bytes(ctx, kind);
}

static bool is_chosen(const struct trial *trial) {
    return trial->dtype == NEAP_F32 && trial->arrangement < 2;
}

static void compare_with_real(const struct trial *trial, void *user) {
    neap_ctx **contexts = user;
    if (is_chosen(trial) && peak_of(trial, contexts[0], NEAP_MEMORY_WORKING) !=
                                peak_of(trial, contexts[1], NEAP_MEMORY_WORKING))
        cr_expect_fail("%s", trial_name(trial));
}

TEST(dry, every_op_needs_what_it_needs_for_real) {
    if (!test_device_is_host())
        skip_test("the plans of whole models check a GPU's scratch in far less time");
    neap_ctx *contexts[] = {OPEN(.dry = true), OPEN(.dry = false)};
    for_each_trial(SMALL, compare_with_real, contexts);
    close_context(contexts[0]);
    close_context(contexts[1]);
}

static void compare_with_bound(const struct trial *trial, void *user) {
    neap_ctx **contexts = user;
    if (is_chosen(trial) && peak_of(trial, contexts[0], NEAP_MEMORY_WORKSPACE) >
                                peak_of(trial, contexts[1], NEAP_MEMORY_WORKSPACE))
        cr_expect_fail("%s", trial_name(trial));
}

TEST(dry, no_op_needs_more_scratch_than_an_absent_gpu_is_assumed_to) {
    if (test_device_is_host())
        skip_test("this needs a GPU or the emulator");
    neap_ctx *contexts[] = {OPEN(.dry = true), OPEN_ON("cuda:99", .dry = true)};
    for_each_trial(LARGE, compare_with_bound, contexts);
    close_context(contexts[0]);
    close_context(contexts[1]);
}
