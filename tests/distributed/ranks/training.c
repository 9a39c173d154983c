/* A team trains as one process does. */
#include "tests/distributed/ranks/ranks.h"

#include <stdlib.h>

enum { STEPS = 3 };

#define RECIPE(...) ((struct recipe){__VA_ARGS__})

struct outcome {
    struct weights weights;
    double loss, gradient_norm;
    int fraction_bits;
    int64_t replays, gradient_bytes, arena_bytes;
};

static struct outcome train(neap_team *team, struct recipe recipe) {
    struct model model;
    struct outcome outcome;
    model_open(&model, team, recipe);
    for (int step = 0; step < STEPS; step++)
        outcome.loss = model_step(&model);
    outcome.arena_bytes = neap_peak_bytes(model.ctx, NEAP_MEMORY_ARENA);
    outcome.gradient_bytes = neap_peak_bytes(model.ctx, NEAP_MEMORY_GRADIENTS);
    outcome.gradient_norm = neap_gradient_norm(model.optim);
    outcome.fraction_bits = neap_fraction_bits(model_part(&model, "body"));
    outcome.replays = neap_replayed_calls(model.capture);
    outcome.weights = weights_of(neap_root(model.ctx));
    CHECK(is_same_on_all_ranks(model.ctx, &outcome.weights), "the ranks' weights differ");
    model_close(&model);
    return outcome;
}

static struct outcome follow_one_process(neap_team *team, struct recipe recipe, double tolerance) {
    struct outcome together = train(team, recipe);
    recipe.parts = 1;
    struct outcome alone = train(NULL, recipe);
    double difference = largest_difference(&together.weights, &alone.weights);
    CHECK(difference < tolerance, "the weights are %g from one process's", difference);
    CHECK(fabs(together.loss - alone.loss) < tolerance * alone.loss, "the loss is %.9g, not %.9g",
          together.loss, alone.loss);
    CHECK(fabs(together.gradient_norm / alone.gradient_norm - 1) < 10 * tolerance,
          "the norm is %.9g, not %.9g", together.gradient_norm, alone.gradient_norm);
    CHECK(together.fraction_bits == alone.fraction_bits, "the streams have %d bits, not %d",
          together.fraction_bits, alone.fraction_bits);
    return together;
}

static void uneven_shares(neap_team *team) {
    follow_one_process(team, RECIPE(.batch = 7), 1e-5);
}

static void ranks_without_examples(neap_team *team) {
    follow_one_process(team, RECIPE(.batch = 1, .captured = true), 1e-5);
    follow_one_process(team, RECIPE(.batch = 1, .sparse = true, .in_backward = true), 1e-5);
}

static void clipped_parts(neap_team *team) {
    struct outcome clipped = follow_one_process(team, RECIPE(.parts = 3, .clip_norm = 0.1), 1e-5);
    CHECK(clipped.gradient_norm > 0.1, "nothing was clipped");
}

static void sparse_gradients(neap_team *team) {
    struct outcome eager = follow_one_process(team, RECIPE(.sparse = true), 1e-5);
    struct outcome lazy = follow_one_process(team, RECIPE(.sparse = true, .lazy_rows = true), 1e-5);
    CHECK(largest_difference(&eager.weights, &lazy.weights) > 1e-3, "no row was left alone");
    follow_one_process(team, RECIPE(.sparse = true, .lazy_rows = true, .tied = true), 1e-5);
}

static void steps_by_hand(neap_team *team) {
    follow_one_process(team, RECIPE(.batch = 2L * neap_team_size(team), .by_hand = true), 1e-5);
}

/* The others' first pass keeps the finer bits that one process would have given up for all. */
static void an_overflow_on_one_rank(neap_team *team) {
    for (int is_captured = 0; is_captured < 2; is_captured++) {
        struct recipe recipe = {.last_gain = 5000, .captured = is_captured, .has_no_spare = true};
        CHECK(follow_one_process(team, recipe, 1e-4).fraction_bits < 20, "nothing overflowed");
    }
}

static void equal_bits(neap_team *team) {
    static const struct recipe ways[] = {
        {.policy = NEAP_POLICY_STORE},
        {.policy = NEAP_POLICY_RECOMPUTE},
        {.in_backward = true},
        {.captured = true},
        {.captured = true, .in_backward = true},
    };
    struct outcome plain = train(team, RECIPE(.has_no_spare = true));
    for (int i = 0; i < LENGTH(ways); i++) {
        struct recipe recipe = ways[i];
        recipe.has_no_spare = true;
        struct outcome other = train(team, recipe);
        CHECK(same_bits(&other.weights, &plain.weights) && other.loss == plain.loss,
              "way %d gives other bits", i);
        /* Only rank 0 has a gradient for every parameter. */
        CHECK((other.replays > 0) == (recipe.captured && neap_team_rank(team) == 0),
              "way %d replays %d steps", i, (int)other.replays);
        CHECK(!recipe.in_backward || other.gradient_bytes < plain.gradient_bytes * 3 / 4,
              "gradients take %d of %d bytes, and so were not sent during backward",
              (int)other.gradient_bytes, (int)plain.gradient_bytes);
    }
}

static void step_of_model(void *model) {
    model_step(model);
}

static void the_least_budget(neap_team *team) {
    static const struct recipe ways[] = {{.batch = 16},
                                         {.batch = 12, .sparse = true, .in_backward = true}};
    for (int i = 0; i < LENGTH(ways); i++) {
        struct recipe recipe = ways[i];
        struct outcome unbounded = train(team, recipe);
        struct model model;
        recipe.policy = NEAP_POLICY_AUTO;
        model_open(&model, team, recipe);
        const neap_plan *plan = neap_plan_work(model.ctx, step_of_model, &model);
        recipe.budget = plan ? plan->min_budget_bytes : 0;
        model_close(&model);
        struct outcome bounded = train(team, recipe);
        CHECK(bounded.arena_bytes == recipe.budget, "the arena took %d bytes, and the plan said %d",
              (int)bounded.arena_bytes, (int)recipe.budget);
        CHECK(same_bits(&bounded.weights, &unbounded.weights), "the budget changed the bits");
    }
}

static void the_first_ranks_weights_prevail(neap_team *team) {
    int rank = neap_team_rank(team);
    struct model model, first;
    model_open(&model, team, RECIPE(0));
    neap_tensor bias = neap_weight(model_part(&model, "spare"), "bias");
    neap_assign(bias, neap_add_scalar(bias, rank));
    neap_sgd(neap_root(model.ctx));
    model_open(&first, NULL, RECIPE(.seed = 0));
    struct weights own = weights_of(neap_root(model.ctx)),
                   firsts = weights_of(neap_root(first.ctx));
    CHECK(same_bits(&own, &firsts), "a new optimizer did not bring rank 0's weights");
    model_close(&first);

    neap_assign(bias, neap_scalar(model.ctx, NEAP_F32, 3 + rank));
    model_step(&model);
    own = weights_of(model_part(&model, "spare"));
    CHECK(own.at[own.count - 1] == 3, "a step left a bias of %g", own.at[own.count - 1]);
    model_close(&model);
    train(team, RECIPE(.threads = 1 + rank % 2, .clip_norm = 0.1));
}

/* Rank 0 has examples 0 and 1, whose statistics are all that one process sees of a batch of 2. */
static void batch_norm_keeps_the_first_ranks_statistics(neap_team *team) {
    struct weights statistics[2];
    for (int is_alone = 0; is_alone < 2; is_alone++) {
        struct model model;
        int64_t batch = is_alone ? 2 : 2 * neap_team_size(team);
        model_open(&model, is_alone ? NULL : team, RECIPE(.batch = batch, .batch_norm = true));
        neap_freeze(model_part(&model, "batch_norm"));
        model_step(&model);
        statistics[is_alone] = weights_of(model_part(&model, "batch_norm"));
        model_close(&model);
    }
    CHECK(statistics[0].at[statistics[0].count - 1] == 1, "no batch was tracked");
    CHECK(same_bits(&statistics[0], &statistics[1]), "they are not those of rank 0's examples");
}

static neap_tensor sum_of_draws(void *layer) {
    neap_ctx *ctx = neap_layer_context(layer);
    neap_shape shape = NEAP_SHAPE(12 / neap_team_size(neap_context_team(ctx)), 1);
    neap_tensor x = neap_random_normal(ctx, NEAP_F64, shape, neap_call_key(ctx));
    return neap_mean(neap_square(neap_call(layer, x)));
}

static void whole_steps_take_equal_shares(neap_team *team) {
    double losses[2], drawn[2];
    for (int is_alone = 0; is_alone < 2; is_alone++) {
        neap_ctx *ctx = neap_open(.team = is_alone ? NULL : team, .threads = 1, .dtype = NEAP_F64);
        neap_layer *layer = neap_linear(neap_root(ctx), "line", 1, 1);
        neap_optim *optim = neap_adam(layer, .lr = 0.1);
        neap_item(neap_random_normal(ctx, NEAP_F32, NEAP_SCALAR, neap_make_key(1)),
                  &drawn[is_alone]);
        for (int step = 0; step < STEPS; step++)
            losses[is_alone] = neap_train_step(optim, sum_of_draws, layer);
        neap_close(ctx);
    }
    CHECK(fabs(losses[0] - losses[1]) < 1e-12, "the loss is %.15g, not %.15g", losses[0],
          losses[1]);
    CHECK(drawn[0] == drawn[1], "a draw outside any step depends on the rank");
}

/* Rank 0 has the targets [0, 0, 0, 0], rank 1 has [1] and three ignored, and any other has none. */
static neap_tensor score_own_targets(void *root) {
    static const int32_t targets[][4] = {{0, 0, 0, 0}, {1, -100, -100, -100}};
    neap_ctx *ctx = neap_layer_context(root);
    const int32_t *own = targets[neap_team_rank(neap_context_team(ctx))];
    return neap_cross_entropy(neap_broadcast(neap_weight(root, "logits"), NEAP_SHAPE(4, 2)),
                              neap_from_array(ctx, NEAP_I32, NEAP_SHAPE(4), own));
}

static void ranks_count_by_their_targets(neap_team *team) {
    for (int in_backward = 0; in_backward < 2; in_backward++) {
        neap_ctx *ctx = neap_open(.team = team, .threads = 1, .device = getenv("NEAP_TEST_DEVICE"));
        neap_layer *root = neap_root(ctx);
        neap_parameter(root, "logits", NEAP_SHAPE(2), NEAP_CONSTANT(0));
        neap_optim *optim = neap_sgd(root, .lr = 1, .update_in_backward = in_backward);
        neap_share share = neap_team_share(team, 2);
        double loss = neap_train_part(optim, score_own_targets, root, share.first, share.count, 2);
        struct weights logits = weights_of(root);
        CHECK(fabs(logits.at[0] - 0.3) < 1e-6 && fabs(loss - log(2)) < 1e-6,
              "the logit is %g and the loss %g", logits.at[0], loss);
        neap_close(ctx);
    }
}

static void different_seeds_are_refused(neap_team *team) {
    uint64_t rank = (uint64_t)neap_team_rank(team);
    neap_ctx *ctx = neap_open(.team = team, .threads = 1, .seed = rank);
    neap_sgd(neap_linear(neap_root(ctx), "line", 1, 1));
    CHECK_ERROR(ctx, ARGUMENT, "their seeds");
    neap_close(ctx);

    ctx = neap_open(.team = team, .threads = 1, .dtype = NEAP_F64);
    neap_layer *layer = neap_linear(neap_root(ctx), "line", 1, 1);
    neap_batcher *batcher = neap_examples(ctx, 1000, 12, .seed = rank);
    neap_optim *optim = neap_sgd(layer);
    neap_share share = neap_team_share(team, 12);
    neap_next_batch(batcher);
    neap_narrow_batch(batcher, share.first, share.count);
    neap_train_part(optim, sum_of_draws, layer, share.first, share.count, 12);
    CHECK_ERROR(ctx, ARGUMENT, "different batches");
    neap_close(ctx);
}

static void the_route_is_as_expected(neap_team *team) {
    const char *expected = getenv("EXPECTED_ROUTE");
    struct model model;
    model_open(&model, team, RECIPE(0));
    const char *route = neap_exchange_route(model.optim);
    CHECK(strcmp(route, expected ? expected : "the host") == 0, "gradients go through %s", route);
    model_close(&model);
}

const struct scenario training_scenarios[] = {
    SCENARIO(the_route_is_as_expected),
    SCENARIO(uneven_shares),
    SCENARIO(ranks_without_examples),
    SCENARIO(clipped_parts),
    SCENARIO(sparse_gradients),
    SCENARIO(steps_by_hand),
    SCENARIO(whole_steps_take_equal_shares),
    SCENARIO(ranks_count_by_their_targets),
    SCENARIO(different_seeds_are_refused),
    SCENARIO(an_overflow_on_one_rank),
    SCENARIO(equal_bits),
    SCENARIO(the_least_budget),
    SCENARIO(the_first_ranks_weights_prevail),
    SCENARIO(batch_norm_keeps_the_first_ranks_statistics),
    {NULL, NULL},
};
