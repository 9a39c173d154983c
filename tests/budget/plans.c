/* Plans that are asked for, in real and in dry contexts. */
#include "tests/budget/model.h"

static void update(struct model *model, int calls) {
    for (int i = 0; i < calls; i++)
        neap_train_step(model->optim, model_loss, model);
}

static struct values figures_of(const neap_plan *plan) {
    cr_assert(plan);
    const int64_t bytes[] = {plan->weight_bytes,     plan->gradient_bytes,  plan->optimizer_bytes,
                             plan->activation_bytes, plan->workspace_bytes, plan->working_bytes,
                             plan->peak_bytes};
    struct values figures = new_values(LENGTH(bytes));
    for (int kind = 0; kind < LENGTH(bytes); kind++)
        figures.at[kind] = (double)bytes[kind];
    return figures;
}

static struct values peaks_of(const neap_ctx *ctx) {
    struct values peaks = new_values(NEAP_MEMORY_ARENA + 1);
    for (int kind = 0; kind < peaks.count; kind++)
        peaks.at[kind] = (double)neap_peak_bytes(ctx, (neap_memory_kind)kind);
    return peaks;
}

TEST(plans, a_dry_context_foretells_every_peak_under_every_optimizer_option) {
    for (int variant = 0; variant < 4; variant++) {
        neap_optim_options options;
        neap_optim_defaults(&options, sizeof options, variant == 3 ? NEAP_ADAFACTOR : NEAP_ADAMW);
        options.update_in_backward = variant == 1;
        options.state = variant == 1 ? NEAP_STATE_INT8 : NEAP_STATE_F32;
        options.accumulate = variant == 2 ? 2 : 1;
        struct model dry = build_model(OPEN(.dry = true, .threads = 2), &options);
        struct model real = build_model(OPEN(.threads = 2), &options);
        update(&real, heavy(2, 1) * options.accumulate);
        expect_same_bits(text("variant %d", variant),
                         figures_of(neap_plan_step(dry.optim, model_loss, &dry)),
                         peaks_of(real.ctx));
        close_context(dry.ctx);
        close_context(real.ctx);
    }
}

static void evaluate(void *user) {
    const struct model *model = user;
    double loss = 1;
    neap_set_training(model->ctx, false);
    neap_item(model_loss(user), &loss);
    cr_expect(loss == 0 || neap_error(model->ctx));
}

TEST(plans, planning_changes_nothing) {
    struct model planned = build_model(ctx, NULL), plain = build_model(OPEN(.seed = 1), NULL);
    update(&planned, 1);
    struct values peaks = peaks_of(ctx);
    planned.batch *= 9;
    cr_expect(neap_plan_step(planned.optim, model_loss, &planned, .afterwards = evaluate)->fits);
    planned.batch /= 9;
    EXPECT_SAME_BITS(peaks_of(ctx), peaks);
    update(&planned, 1);
    update(&plain, 2);
    EXPECT_SAME_BITS(weights_of(planned.net), weights_of(plain.net));
    cr_expect(neap_applied_updates(planned.optim) == 2 && neap_step(ctx) == 2);
    close_context(plain.ctx);
}

struct chain {
    neap_layer *net;
    neap_shape input;
};

static neap_tensor chain_loss(void *user) {
    const struct chain *chain = user;
    return neap_mean(
        neap_call(chain->net, neap_ones(neap_layer_context(chain->net), NEAP_F32, chain->input)));
}

TEST(plans, the_cheapest_bytes_are_replayed_first_and_explicit_policies_stay) {
    neap_ctx *dry = OPEN(.dry = true);
    struct chain chain = {neap_sequential(neap_root(dry), "net"), NEAP_SHAPE(65536, 256)};
    neap_layer *costly = neap_sequential(chain.net, NULL),
               *cheap = neap_sequential(chain.net, NULL);
    neap_layer *fixed = neap_mlp(chain.net, NULL, 256, 256);
    for (int i = 0; i < 4; i++) {
        neap_linear(costly, NULL, 256, 256);
        neap_activation(cheap, NULL, neap_sin);
    }
    for (int i = 0; i < neap_child_count(chain.net); i++)
        neap_mark_block(neap_child_at(chain.net, i));
    neap_set_policy(chain.net, NEAP_POLICY_AUTO);
    neap_set_policy(fixed, NEAP_POLICY_STORE);
    neap_optim *sgd = neap_sgd(chain.net);

    neap_plan stored = *neap_plan_step(sgd, chain_loss, &chain, .budget = NEAP_NO_BUDGET);
    cr_expect(stored.extra_flops == 0 && neap_planned_policy(cheap) == NEAP_POLICY_STORE);
    /* Six linear layers, of which the first needs no gradient for its input. */
    double products = (6 * 3 - 1) * 2.0 * 65536 * 256 * 256;
    expect_close(HERE, LIST(stored.flops), LIST(products), 0.01, 0);

    neap_plan_step(sgd, chain_loss, &chain, .budget = stored.peak_bytes - 1);
    cr_expect(neap_planned_policy(cheap) == NEAP_POLICY_RECOMPUTE &&
              neap_planned_policy(costly) == NEAP_POLICY_STORE);
    const neap_plan *least = neap_plan_step(sgd, chain_loss, &chain, .budget = NEAP_MIB(1));
    cr_expect(!least->fits && least->peak_bytes == stored.min_budget_bytes);
    cr_expect(neap_planned_policy(costly) == NEAP_POLICY_RECOMPUTE &&
              neap_planned_policy(fixed) == NEAP_POLICY_STORE &&
              neap_planned_policy(chain.net) == NEAP_POLICY_INHERIT);
    close_context(dry);
}

TEST(plans, a_long_sequence_is_replayed_in_segments_when_it_must_be) {
    neap_ctx *dry = OPEN(.dry = true, .budget = NEAP_MIB(256));
    struct chain chain = {neap_lstm(neap_root(dry), "lstm", 8, 256, .sequences = false),
                          NEAP_SHAPE(16, 10000, 8)};
    cr_expect(neap_plan_step(neap_sgd(chain.net), chain_loss, &chain)->fits);
    cr_expect_eq(neap_planned_policy(chain.net), NEAP_POLICY_RECOMPUTE);
    close_context(dry);
}

TEST(plans, billions_of_parameters_are_planned_for_a_gpu_that_is_absent) {
    neap_ctx *dry = OPEN_ON("cuda:99", .dry = true);
    struct chain chain = {neap_reversible(neap_root(dry), "net"), NEAP_SHAPE(4, 2048, 4096)};
    for (int i = 0; i < 35; i++) {
        neap_layer *block = neap_coupling(chain.net, NULL);
        neap_attention(block, NULL, 4096, 32);
        neap_mlp(block, NULL, 4096, 16384);
    }
    const neap_plan *plan = neap_plan_step(neap_adamw(chain.net), chain_loss, &chain);
    int64_t state = 16 * neap_parameter_count(chain.net);
    cr_expect(state > 16 * INT64_C(7000000000) && plan->is_upper_bound);
    cr_expect(plan->peak_bytes > state && plan->peak_bytes < state + NEAP_GIB(4));
    close_context(dry);
}

static void save(void *layer) {
    neap_save(layer, "never written");
}

TEST(plans, mistakes_are_named) {
    struct model model = build_model(ctx, NULL);
    EXPECT_REFUSED(neap_plan_step(model.optim, model_loss, &model, .budget = -1), ARGUMENT,
                   "a budget of -1");
    EXPECT_REFUSED(neap_plan_step(model.optim, NULL, &model), ARGUMENT, "NULL");
    EXPECT_REFUSED(neap_plan_work(ctx, NULL, NULL), ARGUMENT, "NULL");
    EXPECT_REFUSED(neap_plan_work(ctx, save, model.net), ARGUMENT, "no values to save");
    neap_backward(model_loss(&model));
    EXPECT_REFUSED(neap_plan_step(model.optim, model_loss, &model), ARGUMENT, "are waiting");
}

struct curve {
    int64_t base, each, square, step, most;
    int calls;
};

static int64_t bytes_on(int64_t batch, void *user) {
    struct curve *curve = user;
    curve->calls++;
    int64_t rounded = (batch + curve->step - 1) / curve->step * curve->step;
    return batch > curve->most ? INT64_MAX
                               : curve->base + rounded * (curve->each + curve->square * rounded);
}

TEST(plans, the_largest_batch_is_the_one_that_counting_finds) {
    uint64_t state = 1;
    for (int i = 0; i < 300; i++) {
        struct curve curve = {next_below(&state, 5000),  next_below(&state, 9),        i % 4 == 0,
                              1 + next_below(&state, 7), 1 + next_below(&state, 3000), 0};
        int64_t budget = next_below(&state, 10000), most = next_below(&state, 3000), counted = 0;
        int64_t found = neap_largest_batch(bytes_on, &curve, budget, most);
        cr_assert_leq(curve.calls, 32);
        while (counted < most && bytes_on(counted + 1, &curve) <= budget)
            counted++;
        cr_assert_eq(found, counted, "curve %d", i);
    }
    struct curve line = {1000, 10, 0, 1, INT64_MAX, 0};
    cr_expect(neap_largest_batch(bytes_on, &line, 31005, INT64_MAX) == 3000 && line.calls <= 5);
}
