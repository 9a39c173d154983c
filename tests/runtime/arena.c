/* The arena: it reuses memory, counts bytes by kind, and never holds more than the budget. */
#include "tests/support/support.h"

static neap_tensor bytes(neap_ctx *ctx, int64_t count, int fill) {
    return neap_full(ctx, NEAP_U8, NEAP_SHAPE(count), fill);
}

static int64_t held(const neap_ctx *ctx) {
    return neap_live_bytes(ctx, NEAP_MEMORY_ARENA);
}

TEST(arena, a_loop_with_a_scope_stops_growing_after_its_first_turn) {
    int64_t after_first = 0;
    for (int turn = 0; turn < 20; turn++) {
        neap_scope scope = neap_scope_open(ctx);
        neap_neg(bytes(ctx, NEAP_KIB(128), 1));
        neap_scope_close(scope);
        after_first = turn == 0 ? held(ctx) : after_first;
    }
    cr_expect_geq(after_first, NEAP_KIB(256));
    cr_expect_eq(held(ctx), after_first);
    cr_expect_eq(neap_peak_bytes(ctx, NEAP_MEMORY_ARENA), after_first);
}

TEST(arena, neighbouring_gaps_merge_and_large_ones_split) {
    neap_tensor parts[4];
    for (int i = 0; i < LENGTH(parts); i++)
        parts[i] = bytes(ctx, NEAP_MIB(1), i);
    int64_t before = held(ctx);
    neap_drop(parts[0]);
    neap_drop(parts[2]);
    neap_drop(parts[1]);
    neap_drop(bytes(ctx, NEAP_MIB(3), 9));
    for (int i = 0; i < 5; i++)
        bytes(ctx, NEAP_KIB(512), 9);
    cr_expect_eq(held(ctx), before);
    EXPECT_VALUES(neap_slice(parts[3], 0, 0, 1), 3);
}

TEST(arena, tensors_never_overlap_whatever_the_order_of_making_and_dropping) {
    neap_tensor slots[24] = {0};
    uint64_t state = 1;
    int64_t before = neap_live_bytes(ctx, NEAP_MEMORY_WORKING);
    for (int round = 0; round < heavy(3000, 200); round++) {
        int slot = next_below(&state, LENGTH(slots));
        if (!neap_is_none(slots[slot])) {
            struct moments moments = moments_of(values_of(slots[slot]));
            cr_assert(moments.low == slot && moments.high == slot);
            free_scratch();
        }
        neap_drop(slots[slot]);
        slots[slot] = bytes(ctx, 1 + next_below(&state, 4 << next_below(&state, 12)), slot);
    }
    for (int slot = 0; slot < LENGTH(slots); slot++)
        neap_drop(slots[slot]);
    cr_expect_eq(neap_live_bytes(ctx, NEAP_MEMORY_WORKING), before);
}

static void expect_live(const neap_ctx *ctx, neap_memory_kind kind, int64_t expected) {
    int64_t live = neap_live_bytes(ctx, kind);
    cr_expect(live >= expected && live <= expected + 1024, "kind %d has %ld bytes, not %ld", kind,
              (long)live, (long)expected);
}

TEST(arena, counts_bytes_by_kind) {
    neap_ctx *plain = OPEN();
    const int64_t matrix = NEAP_KIB(16);
    neap_layer *layer = neap_linear(neap_root(plain), "layer", 64, 64, .bias = false);
    neap_state(layer, "state", bytes(plain, 8192, 0));
    neap_adam(layer);
    expect_live(plain, NEAP_MEMORY_WEIGHTS, matrix + 8192);
    expect_live(plain, NEAP_MEMORY_GRADIENTS, matrix);
    expect_live(plain, NEAP_MEMORY_OPTIMIZER, 2 * matrix);
    expect_live(plain, NEAP_MEMORY_ACTIVATIONS, 8192);
    expect_live(plain, NEAP_MEMORY_WORKSPACE, 0);
    expect_live(plain, NEAP_MEMORY_WORKING, 8192);
    cr_expect_geq(held(plain), 4 * matrix + 8192 + 8192);
    cr_expect_eq(neap_live_bytes(plain, (neap_memory_kind)99), 0);
    neap_close(plain);
}

TEST(arena, peaks_last_until_they_are_reset) {
    bytes(ctx, 1024, 0);
    neap_drop(bytes(ctx, NEAP_KIB(64), 0));
    cr_expect_geq(neap_peak_bytes(ctx, NEAP_MEMORY_WORKING), NEAP_KIB(65));
    neap_reset_peaks(ctx);
    cr_expect_eq(neap_peak_bytes(ctx, NEAP_MEMORY_WORKING),
                 neap_live_bytes(ctx, NEAP_MEMORY_WORKING));
    cr_expect_lt(neap_peak_bytes(ctx, NEAP_MEMORY_ACTIVATIONS), NEAP_KIB(4));
}

TEST(budget, is_a_hard_cap_that_leaves_the_context_usable) {
    neap_ctx *capped = OPEN(.budget = NEAP_MIB(4));
    neap_scope scope = neap_scope_open(capped);
    neap_tensor first = bytes(capped, NEAP_MIB(3), 1);
    REQUIRE_OK(capped);
    bytes(capped, NEAP_MIB(2), 2);
    EXPECT_ERROR(capped, NEAP_ERROR_MEMORY, "budget", "4");
    cr_expect_leq(held(capped), NEAP_MIB(4));
    EXPECT_VALUES(neap_slice(first, 0, -1, NEAP_TO_END), 1);
    neap_scope_close(scope);
    EXPECT_VALUES(neap_slice(bytes(capped, NEAP_MIB(3.9), 2), 0, -1, NEAP_TO_END), 2);
    close_context(capped);
}

TEST(budget, without_one_a_tensor_larger_than_the_device_is_refused) {
    EXPECT_REFUSED(bytes(ctx, NEAP_GIB(1048576), 0), MEMORY, "bytes");
    EXPECT_REFUSED(bytes(ctx, INT64_MAX / 8, 0), OVERFLOW, "limit");
    EXPECT_VALUES(bytes(ctx, 1, 5), 5);
}
