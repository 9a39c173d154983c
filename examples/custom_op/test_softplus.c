/* Tests the op with Criterion. Spoil its derivative to see what a failure says.
 *
 *     cc -std=c11 softplus.c test_softplus.c -lneap -lcriterion -lm -o
 * test_softplus */
#include "softplus.h"

#include <math.h>
#include <neap/criterion.h>

static neap_ctx *ctx;

static void open_context(void) {
    ctx = neap_open(.guard_memory = true); /* catches a kernel that writes out of bounds */
}

static void close_context(void) {
    neap_close(ctx);
}

TestSuite(softplus, .init = open_context, .fini = close_context);

Test(softplus, is_log_two_at_zero_and_does_not_overflow) {
    neap_tensor x = neap_from_array(ctx, NEAP_F32, NEAP_SHAPE(2), (const float[]){0, 1000});
    double y[2];
    neap_status status = neap_to_array(neap_apply_op(softplus_op(ctx), x), NEAP_F64, y, 2);
    cr_assert_eq(status, NEAP_OK, "%s", neap_message(ctx));
    cr_expect_float_eq(y[0], log(2), 1e-6);
    cr_expect_float_eq(y[1], 1000, 1e-6);
}

Test(softplus, has_the_right_derivative) {
    neap_tensor x = neap_random_normal(ctx, NEAP_F32, NEAP_SHAPE(4, 5), neap_make_key(1));
    neap_assert_gradients(ctx, softplus_op(ctx), &x, 1);
}

static void apply(neap_layer *self, const neap_tensor *inputs, neap_tensor *outputs, void *op) {
    (void)self;
    outputs[0] = neap_apply_op(op, inputs[0]);
}

Test(softplus, can_be_replayed_in_a_reversible_block) {
    neap_layer *block = neap_coupling(neap_root(ctx), "block", .split_axis = -1);
    neap_callback(block, "f", apply, .user = softplus_op(ctx));
    neap_linear(block, "g", 3, 3);
    neap_tensor x = neap_random_normal(ctx, NEAP_F32, NEAP_SHAPE(4, 6), neap_make_key(1));
    neap_assert_reversible(ctx, block, &x, 1);
}
