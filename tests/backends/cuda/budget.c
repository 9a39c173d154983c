/* The budget, by the emulator's own count of the device memory that is mapped. */
#include "tests/backends/cuda/emulated.h"

enum { ROWS = 160, WIDTH = 1024, BLOCKS = 2 };

/* Every intermediate is kept for its derivative, and takes 640 KiB. */
static void four_ops(neap_layer *self, const neap_tensor *inputs, neap_tensor *outputs,
                     void *user) {
    outputs[0] = neap_abs(neap_abs(neap_abs(neap_abs(inputs[0]))));
}

static neap_tensor loss_of(void *net) {
    neap_tensor row = neap_weight(net, "row");
    return neap_mean(neap_call(net, neap_broadcast(row, NEAP_SHAPE(ROWS, WIDTH))));
}

static neap_optim *build(neap_ctx *ctx, neap_layer **net) {
    *net = neap_sequential(neap_root(ctx), "net");
    neap_parameter(*net, "row", NEAP_SHAPE(WIDTH), NEAP_NORMAL(1));
    for (int i = 0; i < BLOCKS; i++)
        neap_mark_block(neap_callback(*net, NULL, four_ops, .independent = NEAP_INDEPENDENT_ROWS),
                        .chunk_rows = ROWS / 4);
    return neap_sgd(*net);
}

static neap_plan plan_on(const char *device) {
    neap_layer *net;
    neap_ctx *dry = OPEN_ON(device, .dry = true, .budget = NEAP_GIB(1));
    neap_optim *sgd = build(dry, &net);
    neap_plan plan = *neap_plan_step(sgd, loss_of, net);
    close_context(dry);
    return plan;
}

/* The most that a step leaves mapped, since an arena never shrinks. */
static int64_t mapped_by_step(int64_t budget, neap_status expected) {
    int64_t before = read_counts().mapped_bytes;
    neap_layer *net;
    neap_ctx *ctx = OPEN(.budget = budget);
    neap_optim *sgd = build(ctx, &net);
    neap_train_step(sgd, loss_of, net);
    cr_expect_eq(neap_error(ctx), expected, "%s", neap_message(ctx));
    int64_t mapped = read_counts().mapped_bytes - before;
    neap_close(ctx);
    return mapped;
}

TEST(budget, the_device_maps_what_was_planned_and_nothing_for_the_plan) {
    require_emulator();
    neap_synchronize(ctx);
    struct emulator_counts before = read_counts();
    neap_plan plan = plan_on(test_device());
    cr_expect_eq(read_counts().kernels, before.kernels);
    cr_expect_eq(read_counts().allocations, before.allocations);
    int64_t least = plan.min_budget_bytes;
    cr_expect(least < plan.peak_bytes && !plan.is_upper_bound);
    cr_expect_eq(mapped_by_step(plan.peak_bytes, NEAP_OK), plan.peak_bytes);
    cr_expect_eq(mapped_by_step(least, NEAP_OK), least);
    cr_expect_lt(mapped_by_step(least - least / 100, NEAP_ERROR_MEMORY), least);
    cr_expect_geq(plan_on("cuda:99").min_budget_bytes, least);
}
