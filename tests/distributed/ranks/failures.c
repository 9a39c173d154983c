/* What goes wrong on rank 1 reaches every rank, which can then recover and go on. */
#include "tests/distributed/ranks/ranks.h"

static bool is_unlucky(const neap_team *team) {
    return neap_team_rank(team) == 1;
}

static void step_with(struct model *model, enum mishap mishap) {
    model->mishap = is_unlucky(neap_context_team(model->ctx)) ? mishap : NO_MISHAP;
    neap_forget_recordings(model->mishap ? model->capture : NULL);
    model_step(model);
    model->mishap = NO_MISHAP;
}

/* In a captured step, rank 0 is replaying when it hears. */
static void a_failed_step_changes_nothing(neap_team *team) {
    static const struct recipe ways[] = {
        {.parts = 1}, {.parts = 2}, {.captured = true}, {.sparse = true}};
    for (int i = 0; i < LENGTH(ways); i++) {
        struct recipe recipe = ways[i];
        recipe.budget = NEAP_MIB(64);
        recipe.has_no_spare = true;
        struct model model, unharmed;
        model_open(&model, team, recipe);
        model_open(&unharmed, team, recipe);
        model_step(&model);
        step_with(&model, FAILS_FORWARD);
        CHECK(is_unlucky(team) != (strncmp(neap_message(model.ctx), "rank 1: ", 8) == 0),
              "only the others name the rank, but this says: %s", neap_message(model.ctx));
        CHECK_ERROR(model.ctx, USER, "broke going forward");
        step_with(&model, FAILS_BACKWARD);
        CHECK_ERROR(model.ctx, USER, "broke going backward");
        step_with(&model, OVER_BUDGET);
        CHECK_ERROR(model.ctx, MEMORY, "over the budget");
        model_step(&model);
        model_step(&unharmed);
        model_step(&unharmed);
        struct weights weights = weights_of(neap_root(model.ctx));
        struct weights expected = weights_of(neap_root(unharmed.ctx));
        CHECK(same_bits(&weights, &expected), "in way %d the failures left a trace", i);
        model_close(&model);
        model_close(&unharmed);
    }
}

/* Rank 1 has a little more room each time, so that its step gets a little further. */
static void memory_runs_out_anywhere_in_a_step(neap_team *team) {
    enum { BUDGET = 64 << 10, MORE_ROOM = 256 };
    for (int in_backward = 0; in_backward < 2; in_backward++) {
        struct model model;
        model_open(&model, team,
                   (struct recipe){.budget = BUDGET, .sparse = true, .in_backward = in_backward});
        int64_t ballast = BUDGET - neap_live_bytes(model.ctx, NEAP_MEMORY_ARENA);
        double failures = 0;
        for (ballast -= ballast % MORE_ROOM; neap_step(model.ctx) == 0 && ballast > 0;
             ballast -= MORE_ROOM) {
            neap_scope scope = neap_scope_open(model.ctx);
            neap_zeros(model.ctx, NEAP_U8, NEAP_SHAPE(is_unlucky(team) ? ballast : 0));
            model_step(&model);
            neap_scope_close(scope);
            failures += neap_error(model.ctx) == NEAP_ERROR_MEMORY;
            neap_recover(model.ctx);
        }
        double all = failures;
        neap_team_sum(model.ctx, &all, 1);
        CHECK(failures > 10 && all == failures * neap_team_size(team) && neap_step(model.ctx) == 1,
              "%g of the team's %g failures came before step %d", failures, all,
              (int)neap_step(model.ctx));
        struct weights weights = weights_of(neap_root(model.ctx));
        CHECK(is_same_on_all_ranks(model.ctx, &weights), "the ranks' weights differ");
        model_close(&model);
    }
}

static neap_tensor sum_of_bias(void *layer) {
    return neap_sum(neap_weight(layer, "bias"));
}

static void an_error_between_parts_restarts_the_batch(neap_team *team) {
    neap_ctx *ctx = neap_open(.team = team, .threads = 1);
    neap_layer *layer = neap_linear(neap_root(ctx), "line", 1, 1, .bias_init = NEAP_CONSTANT(0));
    neap_optim *optim = neap_sgd(layer, .lr = 1, .accumulate = 2);
    neap_train_step(optim, sum_of_bias, layer);
    if (is_unlucky(team))
        neap_fail(ctx, "a record is damaged");
    neap_train_step(optim, sum_of_bias, layer);
    CHECK_ERROR(ctx, USER, "a record is damaged");
    neap_train_step(optim, sum_of_bias, layer);
    neap_train_step(optim, sum_of_bias, layer);
    double bias = NAN;
    neap_item(neap_weight(layer, "bias"), &bias);
    CHECK(fabs(bias + 1) < 1e-6, "the bias is %g: %s", bias, neap_message(ctx));
    neap_close(ctx);
}

static void a_gpus_fault_reaches_the_others(neap_team *team) {
    struct model model;
    model_open(&model, team, (struct recipe){.batch = 3, .captured = true, .has_no_spare = true});
    model_step(&model);
    struct weights before = weights_of(neap_root(model.ctx));
    step_with(&model, BAD_INDEX);
    CHECK_ERROR(model.ctx, INDEX, "got the index 9");
    struct weights after = weights_of(neap_root(model.ctx));
    CHECK(same_bits(&before, &after), "the step was applied");
    model_step(&model);
    model_close(&model);
}

static void all_ranks_skip_a_step(neap_team *team) {
    struct model model;
    model_open(&model, team, (struct recipe){.batch_norm = true});
    struct weights before = weights_of(neap_root(model.ctx));
    step_with(&model, NAN_GRADIENT);
    struct weights after = weights_of(neap_root(model.ctx));
    CHECK(neap_skipped_updates(model.optim) == 1 && same_bits(&before, &after), "it was applied");
    model_step(&model);
    CHECK(neap_applied_updates(model.optim) == 1, "the next step was not applied");
    model_close(&model);
}

static void a_partly_applied_step_says_so(neap_team *team) {
    struct model model;
    model_open(&model, team, (struct recipe){.in_backward = true});
    step_with(&model, FAILS_BACKWARD);
    CHECK_ERROR(model.ctx, USER, "partly applied");
    step_with(&model, NAN_GRADIENT);
    CHECK_ERROR(model.ctx, NOT_FINITE, "is not finite; the step is partly applied");
    model_step(&model);
    struct weights weights = weights_of(neap_root(model.ctx));
    CHECK(is_same_on_all_ranks(model.ctx, &weights), "the ranks' weights differ");
    model_close(&model);
}

static void a_stream_that_is_not_finite(neap_team *team) {
    struct model model;
    model_open(&model, team, (struct recipe){.last_gain = INFINITY});
    model_step(&model);
    CHECK_ERROR(model.ctx, NOT_FINITE, "body");
    model_close(&model);
}

static void ranks_that_disagree(neap_team *team) {
    struct model model;
    model_open(&model, team, (struct recipe){.has_no_spare = is_unlucky(team)});
    CHECK_ERROR(model.ctx, ARGUMENT, "the ranks differ in their models");
    model_close(&model);

    model_open(&model, team, (struct recipe){.batch = 7 + is_unlucky(team)});
    model_step(&model);
    CHECK_ERROR(model.ctx, ARGUMENT, "differ in the size of the batch");
    model.recipe.batch = 7;
    neap_set_lr(model.optim, is_unlucky(team) ? 0.1 : 0.2);
    model_step(&model);
    CHECK_ERROR(model.ctx, ARGUMENT, "differ in their optimizers' settings");
    neap_set_lr(model.optim, 0.1);
    neap_set_step(model.ctx, is_unlucky(team));
    model_step(&model);
    CHECK_ERROR(model.ctx, ARGUMENT, "differ in how many steps");
    if (is_unlucky(team))
        neap_meet(model.ctx);
    else
        model_step(&model);
    CHECK_ERROR(model.ctx, ARGUMENT,
                "one is at neap_meet or neap_team_sum and another at the start");
    neap_team_sum(model.ctx, (double[]){1, 2}, 1 + is_unlucky(team));
    CHECK_ERROR(model.ctx, ARGUMENT, "differ in the number of values");
    model_close(&model);
}

static neap_tensor meets(void *layer) {
    neap_meet(neap_layer_context(layer));
    return sum_of_bias(layer);
}

static neap_tensor made_earlier(void *loss) {
    return neap_mul_scalar(*(neap_tensor *)loss, 2);
}

static void calls_that_a_team_refuses(neap_team *team) {
    struct model model;
    model_open(&model, team, (struct recipe){0});
    neap_layer *late = model_part(&model, "late");
    neap_train_part(model.optim, meets, late, 0, 7, 7);
    CHECK_ERROR(model.ctx, ARGUMENT, "this rank's share of a batch of 7");
    neap_train_step(model.optim, meets, late);
    CHECK_ERROR(model.ctx, ARGUMENT, "cannot meet while a layer or a loss is running");
    neap_tensor loss = neap_sum(neap_weight(late, "bias"));
    neap_train_step(model.optim, made_earlier, &loss);
    CHECK_ERROR(model.ctx, ARGUMENT, "must do all of its forward pass itself");
    neap_sgd(late, .bucket_bytes = is_unlucky(team) ? -1 : 0);
    CHECK_ERROR(model.ctx, ARGUMENT, "bucket_bytes");
    model_close(&model);
}

static void a_context_that_closes_with_an_error(neap_team *team) {
    struct model model;
    model_open(&model, team, (struct recipe){0});
    if (is_unlucky(team)) {
        neap_fail(model.ctx, "its data is missing");
    } else {
        model_step(&model);
        CHECK_ERROR(model.ctx, USER, "rank 1: its data is missing");
    }
    neap_close(model.ctx);
}

/* The last, since nothing can follow it. */
static void a_rank_that_ends_early(neap_team *team) {
    struct model model;
    model_open(&model, team, (struct recipe){0});
    for (int tries = 0; !is_unlucky(team) && tries < 2; tries++) {
        model_step(&model);
        CHECK_ERROR(model.ctx, ARGUMENT, "rank 1 has ended");
    }
    model_close(&model);
}

const struct scenario failure_scenarios[] = {
    SCENARIO(a_failed_step_changes_nothing),
    SCENARIO(memory_runs_out_anywhere_in_a_step),
    SCENARIO(an_error_between_parts_restarts_the_batch),
    SCENARIO(a_gpus_fault_reaches_the_others),
    SCENARIO(all_ranks_skip_a_step),
    SCENARIO(a_partly_applied_step_says_so),
    SCENARIO(a_stream_that_is_not_finite),
    SCENARIO(ranks_that_disagree),
    SCENARIO(calls_that_a_team_refuses),
    SCENARIO(a_context_that_closes_with_an_error),
    SCENARIO(a_rank_that_ends_early),
    {NULL, NULL},
};
