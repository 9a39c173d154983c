/* A plain training step in a context with a budget. */
#include "tests/budget/model.h"

#include <inttypes.h>
#include <stdlib.h>

static struct values train(struct model *model, int steps) {
    for (int i = 0; i < steps; i++)
        neap_train_step(model->optim, model_loss, model);
    REQUIRE_OK(model->ctx);
    return weights_of(model->net);
}

static struct values train_stored(int steps) {
    struct model model = build_model(OPEN(.threads = 1), NULL);
    neap_set_policy(model.net, NEAP_POLICY_STORE);
    struct values weights = train(&model, steps);
    close_context(model.ctx);
    return weights;
}

/* The least room in which the model has a plan with nothing, or with anything, replayed. */
static int64_t least_room(bool may_replay) {
    int64_t too_little = NEAP_KIB(96), enough = GRANULE_BUDGET / 2;
    while (enough - too_little > 256) {
        int64_t room = (too_little + enough) / 2;
        struct model model = build_model(open_with_room(room), NULL);
        const neap_plan *plan =
            neap_plan_step(model.optim, model_loss, &model, .find_least = false);
        *(plan && plan->fits && (may_replay || plan->extra_flops == 0) ? &enough : &too_little) =
            room;
        neap_close(model.ctx);
    }
    return enough;
}

TEST(automatic, less_room_replays_more_and_changes_no_bit) {
    struct values stored = train_stored(2);
    int64_t least = least_room(true), most = least_room(false);
    int points = heavy(10, 3), plans = 0;
    double extra = INFINITY;
    for (int i = 0; i < points; i++) {
        struct model model =
            build_model(open_with_room(least + (most - least) * i / (points - 1)), NULL);
        EXPECT_SAME_BITS(train(&model, 2), stored);
        const neap_plan *plan = neap_last_plan(model.ctx);
        cr_expect_eq(plan->peak_bytes, neap_peak_bytes(model.ctx, NEAP_MEMORY_ARENA));
        cr_expect_eq(plan->working_bytes, neap_peak_bytes(model.ctx, NEAP_MEMORY_WORKING));
        cr_expect_leq(plan->extra_flops, extra);
        plans += plan->extra_flops < extra;
        extra = plan->extra_flops;
        cr_expect_eq(model.real_calls, 2);
        close_context(model.ctx);
    }
    cr_expect(plans >= heavy(3, 2) && extra == 0, "%d plans, the last with %g extra", plans, extra);
}

TEST(automatic, a_step_that_cannot_fit_is_refused_before_it_runs) {
    struct model model = build_model(open_with_room(least_room(true) - 512), NULL);
    struct values before = weights_of(model.net);
    int64_t least = neap_plan_step(model.optim, model_loss, &model)->min_budget_bytes;
    cr_expect(isnan(neap_train_step(model.optim, model_loss, &model)));
    EXPECT_ERROR(model.ctx, NEAP_ERROR_MEMORY, text("at least %" PRId64 " bytes", least),
                 "has 2097152", ".chunk_rows");
    cr_expect_eq(model.real_calls, 0);
    EXPECT_SAME_BITS(weights_of(model.net), before);
    model.batch = 1;
    train(&model, 1);
    close_context(model.ctx);
}

TEST(automatic, new_shapes_get_a_new_plan_and_old_ones_keep_theirs) {
    struct model model = build_model(open_with_room(least_room(true)), NULL);
    for (int i = 0; i < 4; i++) {
        model.batch = i % 2 ? 6 : 1;
        model.dry_calls = 0;
        train(&model, 1);
        if (i < 2)
            cr_expect_eq(neap_last_plan(model.ctx)->extra_flops > 0, model.batch == 6);
        else
            cr_expect_eq(model.dry_calls, 1, "only a forward pass, which finds the shapes known");
    }
    close_context(model.ctx);
}

TEST(automatic, an_explicit_policy_makes_no_dry_run) {
    struct model model = build_model(open_with_room(GRANULE_BUDGET / 2), NULL);
    neap_set_policy(model.net, NEAP_POLICY_RECOMPUTE);
    train(&model, 1);
    cr_expect_eq(model.dry_calls, 0);
    close_context(model.ctx);
}

static neap_tensor reading_loss(void *user) {
    neap_tensor loss = model_loss(user);
    double value;
    neap_item(loss, &value);
    return loss;
}

static neap_tensor guarded_loss(void *user) {
    const struct model *model = user;
    return neap_is_dry(model->ctx) ? model_loss(user) : reading_loss(user);
}

TEST(automatic, a_loss_that_reads_values_trains_with_every_block_replayed) {
    struct model model = build_model(open_with_room(least_room(false) - 512), NULL);
    cr_expect_null(neap_plan_step(model.optim, reading_loss, &model));
    EXPECT_ERROR(model.ctx, NEAP_ERROR_ARGUMENT, "a value is read", "neap_is_dry");
    for (int i = 0; i < 2; i++)
        neap_train_step(model.optim, reading_loss, &model);
    EXPECT_SAME_BITS(weights_of(model.net), train_stored(2));
    close_context(model.ctx);
}

struct fetcher {
    struct model model;
    neap_batcher *batches;
};

static neap_tensor fetching_loss(void *user) {
    struct fetcher *fetcher = user;
    neap_next_batch(fetcher->batches);
    return model_loss(&fetcher->model);
}

TEST(automatic, a_loss_that_fetches_its_own_batch_skips_none) {
    struct fetcher fetcher = {.model = build_model(open_with_room(GRANULE_BUDGET / 2), NULL)};
    fetcher.batches = neap_examples(fetcher.model.ctx, 100, 1);
    neap_train_step(fetcher.model.optim, fetching_loss, &fetcher);
    cr_expect_eq(neap_batch_number(fetcher.batches), 0);
    close_context(fetcher.model.ctx);
}

TEST(automatic, a_plan_that_is_kept_serves_every_later_step) {
    struct model model = build_model(open_with_room(GRANULE_BUDGET / 2), NULL);
    int64_t working =
        neap_plan_step(model.optim, guarded_loss, &model, .keep = true)->working_bytes;
    model.dry_calls = 0;
    neap_train_step(model.optim, guarded_loss, &model);
    cr_expect_eq(model.dry_calls, 0);
    cr_expect_eq(neap_peak_bytes(model.ctx, NEAP_MEMORY_WORKING), working);
    close_context(model.ctx);
}

struct keeper {
    struct model model;
    neap_tensor kept, given;
};

static neap_tensor keeping_loss(void *user) {
    struct keeper *keeper = user;
    neap_drop(keeper->given);
    keeper->kept = neap_keep(neap_detach(model_loss(&keeper->model)));
    return model_loss(&keeper->model);
}

TEST(automatic, what_a_loss_keeps_and_drops_is_kept_and_dropped_once) {
    struct keeper keeper = {.model = build_model(open_with_room(GRANULE_BUDGET / 2), NULL)};
    keeper.given = neap_scalar(keeper.model.ctx, NEAP_F32, 1);
    double loss = neap_train_step(keeper.model.optim, keeping_loss, &keeper);
    EXPECT_NEAR(keeper.kept, 0.1, loss);
    cr_expect_not(neap_is_live(keeper.given));
    close_context(keeper.model.ctx);
}

static neap_tensor carrying_loss(void *user) {
    struct keeper *keeper = user;
    neap_tensor loss = neap_add(model_loss(&keeper->model), keeper->kept);
    keeper->kept = neap_keep(neap_detach(loss));
    return loss;
}

static neap_tensor growing_loss(void *user) {
    const struct model *model = user;
    neap_parameter(model->net, "late", NEAP_SHAPE(3), NEAP_CONSTANT(1));
    return model_loss(user);
}

TEST(automatic, nothing_from_a_dry_run_reaches_a_real_one) {
    struct keeper keeper = {.model = build_model(open_with_room(GRANULE_BUDGET / 2), NULL)};
    struct model *model = &keeper.model;
    keeper.kept = neap_scalar(model->ctx, NEAP_F32, 1);
    neap_train_step(model->optim, carrying_loss, &keeper);
    EXPECT_ERROR(model->ctx, NEAP_ERROR_HANDLE, "kept in a dry run", "neap_is_dry");
    neap_train_step(model->optim, growing_loss, model);
    cr_expect(neap_recover(model->ctx) == NEAP_ERROR_ARGUMENT &&
              strstr(neap_message(model->ctx), "make them before the step"));
    neap_close(model->ctx);
}

TEST(automatic, thawed_weights_and_sparse_gradients_train_as_without_a_budget) {
    struct values trained[2];
    for (int capped = 0; capped < 2; capped++) {
        struct model model =
            build_model(capped ? open_with_room(GRANULE_BUDGET / 2) : OPEN(.threads = 1), NULL);
        neap_set_sparse_grad(neap_weight(model.net, "in.weight"), true);
        neap_freeze(neap_child(model.net, "stack"));
        train(&model, 1);
        neap_unfreeze(model.net);
        trained[capped] = train(&model, 1);
        close_context(model.ctx);
    }
    EXPECT_SAME_BITS(trained[1], trained[0]);
}

static neap_tensor captured_loss(const neap_tensor *inputs, void *model) {
    return model_loss(model);
}

TEST(automatic, a_captured_step_is_planned_once_and_replays_within_the_least_room) {
    struct model model = build_model(open_with_room(least_room(true)), NULL);
    neap_capture *capture = neap_capture_step(model.optim, captured_loss, &model);
    neap_replay_step(capture, NULL, 0);
    int dry_calls = model.dry_calls;
    cr_expect(neap_last_plan(model.ctx)->extra_flops > 0);
    neap_replay_step(capture, NULL, 0);
    neap_replay_step(capture, NULL, 0);
    cr_expect(model.real_calls == 1 && model.dry_calls == dry_calls);
    EXPECT_SAME_BITS(weights_of(model.net), train_stored(3));
    close_context(model.ctx);
}

static neap_tensor flow_loss(void *stack) {
    neap_tensor x = neap_ones(neap_layer_context(stack), NEAP_F32, NEAP_SHAPE(4096, 8));
    neap_tensor streams[] = {x, x};
    neap_call_many(stack, streams, 2, streams, 2);
    return neap_mean(streams[0]);
}

static void swap_and_scale(neap_layer *self, const neap_tensor *in, neap_tensor *out, void *user) {
    out[0] = in[1];
    out[1] = neap_mul(in[0], neap_weight(self, "scale"));
}

static void unscale_and_swap(neap_layer *self, const neap_tensor *out, neap_tensor *in,
                             void *user) {
    in[0] = neap_div(out[1], neap_weight(self, "scale"));
    in[1] = out[0];
}

static double mib_after(const char *message, const char *words) {
    const char *at = strstr(message, words);
    cr_assert(at, "no '%s' in: %s", words, message);
    return strtod(at + strlen(words), NULL);
}

TEST(automatic, a_refusal_adds_up_and_says_what_reversing_inexact_blocks_would_take) {
    neap_ctx *own = OPEN(.budget = NEAP_MIB(4));
    neap_layer *stack = neap_series(neap_root(own), "flow");
    for (int i = 0; i < 48; i++) {
        neap_layer *block = neap_reversible_callback(stack, NULL, swap_and_scale, unscale_and_swap,
                                                     .tolerance = 1e-3);
        neap_parameter(block, "scale", NEAP_SCALAR, NEAP_CONSTANT(1));
    }
    neap_optim *optim = neap_sgd(stack);
    neap_train_step(optim, flow_loss, stack);
    const char *message = text("%s", neap_message(own));
    EXPECT_ERROR(own, NEAP_ERROR_MEMORY, "needs a budget", "policy reverse");
    cr_expect_not(strstr(message, "int8"), "%s", message);
    double sum = mib_after(message, "weights ") + mib_after(message, "gradients ") +
                 mib_after(message, "optimizer state ") + mib_after(message, "with workspace ");
    cr_expect_float_eq(sum, mib_after(message, "at least ") / NEAP_MIB(1), 0.02, "%s", message);
    neap_set_policy(stack, NEAP_POLICY_REVERSE);
    const neap_plan *plan = neap_plan_step(optim, flow_loss, stack);
    cr_expect(strstr(message, text("(%" PRId64 " bytes)", plan->min_budget_bytes)), "%s", message);
    close_context(own);
}
