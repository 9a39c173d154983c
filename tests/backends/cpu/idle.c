/* Workers keep their scratch at the arena's idle end, which changes no tensor and no bit. */
#include "tests/backends/cpu/pretend.h"
#include "tests/support/support.h"

enum { SIDE = 200, THREADS = 2 };

static void cube(const neap_tensor *inputs, neap_tensor *outputs, void *user) {
    outputs[0] = neap_matmul(neap_matmul(inputs[0], inputs[0]), inputs[0]);
}

static neap_tensor square_matrix(neap_ctx *ctx) {
    return noise(ctx, NEAP_F32, NEAP_SHAPE(SIDE, SIDE), 1);
}

static struct values expected_cube(void) {
    neap_ctx *ctx = OPEN_ON("cpu", .threads = 1);
    neap_tensor x = square_matrix(ctx), y;
    cube(&x, &y, NULL);
    struct values values = values_of(y);
    close_context(ctx);
    return values;
}

TEST(idle_memory, serves_a_product_whether_it_is_run_or_replayed) {
    neap_ctx *own = OPEN_ON("cpu", .threads = THREADS);
    const struct idle_use *use = watch_idle_memory(own);
    neap_tensor x = square_matrix(own), y;
    struct values before = values_of(x), expected = expected_cube();
    neap_drop(neap_zeros(own, NEAP_U8, NEAP_SHAPE(NEAP_MIB(8))));
    neap_capture *capture = neap_capture_forward(own, cube, NULL);
    for (int call = 0; call < 3; call++) {
        neap_replay(capture, &x, 1, &y, 1);
        cr_expect_gt(use->written, 0, "call %d wrote none of %zu bytes", call, use->lent);
        EXPECT_SAME_BITS(values_of(y), expected);
        neap_drop(y);
    }
    cr_expect_gt(neap_replayed_calls(capture), 0);
    EXPECT_SAME_BITS(values_of(x), before);
    close_context(own);
}

/* Each filler leaves less, until the workers fall back on the planned scratch. */
TEST(idle_memory, ends_at_the_highest_tensor) {
    neap_ctx *own = OPEN_ON("cpu", .threads = THREADS);
    const struct idle_use *use = watch_idle_memory(own);
    neap_tensor x = square_matrix(own), y;
    struct values expected = expected_cube();
    neap_drop(neap_zeros(own, NEAP_U8, NEAP_SHAPE(NEAP_MIB(2))));
    int with_idle = 0, without = 0;
    for (int filler = 0; filler < 16; filler++) {
        neap_tensor sevens = neap_full(own, NEAP_F32, NEAP_SHAPE(NEAP_KIB(32)), 7);
        neap_scope scope = neap_scope_open(own);
        cube(&x, &y, NULL);
        ++*(use->written > 0 ? &with_idle : &without);
        EXPECT_SAME_BITS(values_of(y), expected);
        struct moments moments = moments_of(values_of(sevens));
        cr_expect(moments.low == 7 && moments.high == 7);
        neap_scope_close(scope);
    }
    cr_expect(with_idle > 0 && without > 0, "%d with, and %d without", with_idle, without);
    close_context(own);
}
