/* The checker names what a user's kernel does wrong, and checks its second derivative. */
#include "tests/autodiff/checks/planted.h"

#include <neap/criterion.h>

enum fault {
    NONE,
    SKIPS_LAST,
    WRITES_GRADIENT,
    WRITES_INPUT,
    SKIPS_OUTPUT,
    BENDS_WRONG,
    SLOPES_WRONG
};

static enum fault faults[] = {NONE,         SKIPS_LAST,  WRITES_GRADIENT, WRITES_INPUT,
                              SKIPS_OUTPUT, BENDS_WRONG, SLOPES_WRONG};

/* x^3 in f32. */
static void cube_forward(const neap_kernel_call *call) {
    enum fault fault = *(enum fault *)call->user;
    float *x = call->inputs[0].data, *y = call->outputs[0].data;
    for (int64_t i = 0; i < call->inputs[0].count; i++)
        if (fault != SKIPS_OUTPUT || i != 4)
            y[i] = x[i] * x[i] * x[i];
    if (fault == WRITES_INPUT)
        x[2] = 0;
}

static void cube_backward(const neap_kernel_call *call) {
    enum fault fault = *(enum fault *)call->user;
    const float *x = call->inputs[0].data;
    float *dy = call->output_gradients[0].data, *dx = call->input_gradients[0].data;
    for (int64_t i = 0; i < call->inputs[0].count - (fault == SKIPS_LAST); i++)
        dx[i] = 3 * x[i] * x[i] * dy[i];
    if (fault == WRITES_GRADIENT)
        dy[3] = dx[3];
}

static void cube_in_ops(const neap_tensor *in, const neap_tensor *out, const neap_tensor *dout,
                        neap_tensor *din, void *user) {
    enum fault fault = *(enum fault *)user;
    neap_tensor square = neap_mul(in[0], fault == BENDS_WRONG ? neap_detach(in[0]) : in[0]);
    din[0] = neap_mul(dout[0], neap_mul_scalar(square, fault == SLOPES_WRONG ? 2 : 3));
}

#define CUBE(...) neap_raw_op(host, "cube", cube_forward, cube_backward, .user = __VA_ARGS__)
#define WITH(planted) &faults[planted]

#define HOST_TEST(name)                                                        \
    static void name(neap_ctx *host, neap_tensor x, neap_check_report report); \
    TEST(conduct, name) {                                                      \
        neap_ctx *host = require_open(neap_open(.seed = 1));                   \
        name(host, noise(host, NEAP_F32, NEAP_SHAPE(2, 3), 1),                 \
             (neap_check_report){.size = sizeof(neap_check_report)});          \
        close_context(host);                                                   \
    }                                                                          \
    static void name(neap_ctx *host, neap_tensor x, neap_check_report report)

HOST_TEST(one_skipped_element_of_a_large_f32_gradient_is_found) {
    x = neap_add_scalar(
        neap_random_uniform(host, NEAP_F32, NEAP_SHAPE(1025, 257), neap_make_key(1)), 0.5);
    EXPECT_VERDICT(neap_check_gradients(host, CUBE(WITH(SKIPS_LAST)), &x, 1, .report = &report),
                   WRONG, "input 0 at [1024, 256]", "in f32");
    neap_expect_gradients(host, CUBE(WITH(NONE)), &x, 1);
}

HOST_TEST(a_write_to_the_incoming_gradient_is_named) {
    EXPECT_VERDICT(
        neap_check_gradients(host, CUBE(WITH(WRITES_GRADIENT)), &x, 1, .report = &report), WRONG,
        "cube overwrites the incoming gradient of its output 0 at [1, 0]");
}

HOST_TEST(a_write_to_an_input_is_named) {
    EXPECT_VERDICT(neap_check_gradients(host, CUBE(WITH(WRITES_INPUT)), &x, 1, .report = &report),
                   WRONG, "cube overwrites its input 0 at [0, 2] in forward");
}

HOST_TEST(a_read_of_what_was_not_saved_is_named) {
    EXPECT_VERDICT(
        neap_check_gradients(host, CUBE(WITH(NONE), .saved_inputs = 0), &x, 1, .report = &report),
        WRONG, "cube reads its input 0 in backward", ".saved_inputs");
    neap_expect_gradients(host, CUBE(WITH(NONE), .saved_outputs = 0), &x, 1);
}

HOST_TEST(an_unwritten_output_is_named) {
    EXPECT_VERDICT(neap_check_gradients(host, CUBE(WITH(SKIPS_OUTPUT)), &x, 1, .report = &report),
                   WRONG, "cube does not write its output 0 at [1, 1]");
    cr_expect_eq(report.element, 4);
}

HOST_TEST(a_raw_op_has_a_second_derivative_only_if_it_brings_one) {
    neap_expect_second_gradients(host, CUBE(WITH(NONE), .backward_in_ops = cube_in_ops), &x, 1);
    EXPECT_VERDICT(neap_check_second_gradients(host, CUBE(WITH(NONE)), &x, 1, .report = &report),
                   ERROR, "cube has no second derivative", ".backward_in_ops");
    neap_recover(host);
}

HOST_TEST(a_wrong_derivative_in_ops_is_caught_at_its_own_order) {
    neap_op *bent = CUBE(WITH(BENDS_WRONG), .backward_in_ops = cube_in_ops);
    neap_expect_gradients(host, bent, &x, 1);
    EXPECT_VERDICT(neap_check_second_gradients(host, bent, &x, 1, .report = &report), WRONG,
                   "wrong second derivative: input 0");
    EXPECT_VERDICT(
        neap_check_second_gradients(host, CUBE(WITH(SLOPES_WRONG), .backward_in_ops = cube_in_ops),
                                    &x, 1, .report = &report),
        WRONG, "the derivative in ops is wrong: input 0");
}
