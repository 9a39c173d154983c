/* How the back end uses cuDNN. The op table checks the values. */
#include "tests/backends/cuda/emulated.h"

static neap_tensor convolve_both_ways(neap_ctx *ctx, neap_shape image, neap_shape window,
                                      int dilation) {
    neap_tensor x = neap_variable(neap_full(ctx, NEAP_F32, image, 1 + 0x1p-16));
    neap_tensor weight = neap_variable(neap_ones(ctx, NEAP_F32, window));
    neap_tensor y = neap_apply_convolution(x, weight, NEAP_NONE, .dilation = NEAP_SHAPE(dilation));
    neap_backward_from(y, y);
    return y;
}

static neap_tensor convolve(neap_ctx *ctx) {
    return convolve_both_ways(ctx, NEAP_SHAPE(1, 1, 2, 2), NEAP_SHAPE(1, 1, 2, 2), 1);
}

TEST(convolution, cudnn_runs_unless_it_has_no_deterministic_algorithm) {
    require_emulated_cudnn(ctx);
    int64_t before = read_counts().library_calls;
    EXPECT_VALUES(convolve(ctx), 4 + 0x1p-14);
    cr_expect_eq(read_counts().library_calls, before + 3);
    EXPECT_VALUES(convolve_both_ways(ctx, NEAP_SHAPE(1, 1, 3, 3, 3), NEAP_SHAPE(1, 1, 2, 2, 2), 2),
                  8 + 0x1p-13);
    cr_expect_eq(read_counts().library_calls, before + 3);
}

TEST(convolution, tf32_is_used_when_it_is_asked_for_and_the_handle_is_given_back) {
    require_emulated_cudnn(ctx);
    int64_t objects = read_counts().objects;
    neap_ctx *rounding = OPEN(.precision = NEAP_PRECISION_TF32);
    EXPECT_VALUES(convolve(rounding), 4);
    close_context(rounding);
    cr_expect_eq(read_counts().objects, objects);
}

TEST(convolution, a_cudnn_older_than_its_header_is_refused) {
    require_emulated_cudnn(ctx);
    set_emulator("CUDNN", "old");
    EXPECT_REFUSED(convolve(ctx), DEVICE, "cuDNN", "was loaded, but this build needs");
}

TEST(convolution, each_failure_of_cudnn_is_reported_and_can_be_recovered_from) {
    require_emulated_cudnn(ctx);
    static const char *const calls[] = {"cudnnCreate",
                                        "cudnnSetStream",
                                        "cudnnGetConvolutionForwardAlgorithm_v7",
                                        "cudnnGetConvolutionForwardWorkspaceSize",
                                        "cudnnGetConvolutionBackwardDataAlgorithm_v7",
                                        "cudnnGetConvolutionBackwardDataWorkspaceSize",
                                        "cudnnGetConvolutionBackwardFilterAlgorithm_v7",
                                        "cudnnGetConvolutionBackwardFilterWorkspaceSize",
                                        "cudnnConvolutionForward",
                                        "cudnnConvolutionBackwardData",
                                        "cudnnConvolutionBackwardFilter"};
    for (int i = 0; i < LENGTH(calls); i++) {
        neap_ctx *fresh = OPEN(.guard_memory = true);
        set_emulator("FAIL", calls[i]);
        convolve(fresh);
        set_emulator("FAIL", "");
        EXPECT_ERROR(fresh, NEAP_ERROR_DEVICE, text("%s failed", calls[i]));
        EXPECT_VALUES(convolve(fresh), 4 + 0x1p-14);
        close_context(fresh);
    }
}
