/* Handles and scopes: who owns a tensor, when it dies, and that a dead one is an error. */
#include "tests/support/support.h"

static int64_t live(const neap_ctx *ctx) {
    return neap_live_bytes(ctx, NEAP_MEMORY_WORKING);
}

static neap_tensor one(neap_ctx *ctx) {
    return neap_scalar(ctx, NEAP_F32, 1);
}

TEST(scopes, closing_frees_what_was_made_inside_and_nothing_else) {
    neap_tensor outside = one(ctx);
    int64_t before = live(ctx);
    neap_scope scope = neap_scope_open(ctx);
    neap_tensor inside = neap_add(outside, outside);
    cr_expect_gt(live(ctx), before);
    neap_scope_close(scope);
    cr_expect_eq(live(ctx), before);
    cr_expect_not(neap_is_live(inside));
    EXPECT_VALUES(outside, 1);
}

TEST(scopes, a_returned_tensor_moves_out_by_one_scope) {
    int64_t before = live(ctx);
    neap_scope outer = neap_scope_open(ctx), inner = neap_scope_open(ctx);
    neap_tensor result = neap_scope_return(inner, neap_neg(one(ctx)));
    EXPECT_VALUES(result, -1);
    neap_scope_close(outer);
    cr_expect_not(neap_is_live(result));
    cr_expect_eq(live(ctx), before);
}

TEST(scopes, returning_an_older_or_kept_tensor_does_not_shorten_its_life) {
    neap_tensor older = one(ctx);
    neap_scope outer = neap_scope_open(ctx);
    neap_scope_return(neap_scope_open(ctx), older);
    neap_scope inner = neap_scope_open(ctx);
    neap_tensor kept = neap_scope_return(inner, neap_keep(one(ctx)));
    neap_scope_close(outer);
    cr_expect(neap_is_live(older));
    cr_expect(neap_is_live(kept));
}

TEST(scopes, closing_also_closes_those_left_open_inside) {
    neap_scope outer = neap_scope_open(ctx);
    for (int depth = 0; depth < 1000; depth++)
        neap_no_grad(ctx);
    neap_tensor deep = one(ctx);
    neap_scope_close(outer);
    cr_expect_not(neap_is_live(deep));
    cr_expect(neap_needs_grad(neap_neg(neap_variable(one(ctx)))));
}

TEST(scopes, closing_twice_is_an_error_that_spares_the_next_scope) {
    neap_scope first = neap_scope_open(ctx);
    neap_scope_close(first);
    neap_scope_open(ctx);
    neap_tensor x = one(ctx);
    EXPECT_REFUSED(neap_scope_close(first), HANDLE, "scope", "closed");
    EXPECT_VALUES(x, 1);
}

TEST(handles, a_kept_tensor_lives_until_it_is_dropped) {
    int64_t before = live(ctx);
    neap_scope scope = neap_scope_open(ctx);
    neap_tensor kept = neap_keep(neap_keep(one(ctx)));
    neap_scope_close(scope);
    EXPECT_VALUES(kept, 1);
    neap_drop(kept);
    neap_drop(NEAP_NONE);
    cr_expect_eq(live(ctx), before);
    EXPECT_REFUSED(neap_drop(kept), HANDLE, "stale");
}

TEST(handles, a_view_keeps_its_memory_alive) {
    neap_tensor x = VECTOR(ctx, NEAP_F32, 1, 2, 3), view = neap_slice(x, 0, 1, 3);
    neap_drop(x);
    VECTOR(ctx, NEAP_F32, 7, 8, 9);
    EXPECT_VALUES(view, 2, 3);
}

TEST(handles, a_stale_one_stays_stale_when_its_slot_is_used_again) {
    neap_tensor stale = one(ctx);
    neap_drop(stale);
    for (int i = 0; i < 300; i++) {
        neap_tensor fresh = one(ctx);
        cr_assert_not(neap_is_live(stale));
        neap_drop(fresh);
    }
}

static void expect_every_use_to_fail(neap_ctx *ctx, neap_tensor bad, const char *cause) {
    neap_tensor good = VECTOR(ctx, NEAP_F32, 1), matrix = neap_reshape(good, NEAP_SHAPE(1, 1));
    EXPECT_REFUSED(neap_add(good, bad), HANDLE, "add", cause);
    EXPECT_REFUSED(neap_matmul(good, bad), HANDLE, "matmul", cause);
    EXPECT_REFUSED(neap_apply_linear(good, bad, good), HANDLE, "linear", cause);
    EXPECT_REFUSED(neap_concatenate((neap_tensor[]){good, bad}, 2, 0), HANDLE, cause);
    EXPECT_REFUSED(neap_gather(good, 0, bad), HANDLE, cause);
    EXPECT_REFUSED(neap_assign(good, bad), HANDLE, cause);
    EXPECT_REFUSED(neap_backward_from(neap_variable(good), bad), HANDLE, cause);
    EXPECT_REFUSED(neap_state(neap_root(ctx), "state", bad), HANDLE, cause);
    EXPECT_REFUSED(neap_call(neap_dropout(neap_root(ctx), NULL, 0), bad), HANDLE, cause);
    if (neap_is_none(bad))
        return;
    EXPECT_REFUSED(neap_apply_linear(good, matrix, bad), HANDLE, "linear", cause);
    EXPECT_REFUSED(neap_squared_error(good, good, .weights = bad), HANDLE, cause);
}

TEST(handles, a_stale_one_is_refused_by_name) {
    neap_tensor stale = one(ctx);
    neap_drop(stale);
    expect_every_use_to_fail(ctx, stale, "stale");
    double value = 0;
    EXPECT_REFUSED(neap_item(stale, &value), HANDLE, "stale");
    EXPECT_REFUSED(neap_print(stale, stderr), HANDLE, "stale");
    EXPECT_REFUSED(neap_keep(stale), HANDLE, "stale");
    EXPECT_REFUSED(neap_grad(stale), HANDLE, "stale");
    EXPECT_REFUSED(neap_backward(stale), HANDLE, "stale");
    EXPECT_REFUSED(neap_scope_return(neap_scope_open(ctx), stale), HANDLE, "stale");
    cr_expect_eq(neap_count(stale), 0);
    EXPECT_ERROR(ctx, NEAP_ERROR_HANDLE, "stale");
}

TEST(handles, one_from_another_context_is_refused_by_name) {
    neap_ctx *other = OPEN();
    expect_every_use_to_fail(ctx, one(other), "another context");
    close_context(other);
}

TEST(handles, a_missing_one_is_refused_by_name) {
    expect_every_use_to_fail(ctx, NEAP_NONE, "NEAP_NONE");
    EXPECT_REFUSED(neap_add(NEAP_NONE, one(ctx)), HANDLE, "add", "NEAP_NONE");
    EXPECT_REFUSED(neap_where(NEAP_NONE, NEAP_NONE, one(ctx)), HANDLE, "NEAP_NONE");
    cr_expect_not(neap_is_live(neap_exp(NEAP_NONE)));
    cr_expect_neq(neap_backward(NEAP_NONE), NEAP_OK);
}

TEST(handles, the_result_of_a_failed_call_is_refused_after_recovery) {
    neap_tensor failed = neap_reshape(one(ctx), NEAP_SHAPE(2));
    neap_recover(ctx);
    cr_expect_not(neap_is_none(failed));
    expect_every_use_to_fail(ctx, failed, "fail");
}

TEST(handles, one_that_was_never_issued_is_refused) {
    cr_expect_not(neap_is_live((neap_tensor){ctx, UINT32_MAX, 1}));
    EXPECT_REFUSED(neap_exp((neap_tensor){ctx, 12345, 6}), HANDLE, "exp");
}

TEST(handles, a_layers_weights_outlive_the_scope_that_made_them_and_cannot_be_dropped) {
    neap_scope scope = neap_scope_open(ctx);
    neap_tensor weight = neap_parameter(neap_root(ctx), "w", NEAP_SCALAR, NEAP_CONSTANT(2));
    neap_tensor state = neap_state(neap_root(ctx), "s", one(ctx));
    neap_scope_close(scope);
    EXPECT_REFUSED(neap_drop(weight), HANDLE, "layer");
    EXPECT_REFUSED(neap_drop(neap_keep(state)), HANDLE, "layer");
    EXPECT_VALUES(neap_add(weight, state), 3);
}
