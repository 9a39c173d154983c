/* The training step: its parts one by one, accumulation, and what a failure leaves behind. */
#include "tests/support/support.h"

enum { BATCH = 6, STEPS = 3, CLASSES = 5, WIDTH = 8 };

struct job {
    neap_ctx *ctx;
    neap_layer *net;
    neap_tensor tokens, targets;
    int first, count; /* the part of the batch that the next loss sees */
};

static void count_calls(neap_layer *self, const neap_tensor *in, neap_tensor *out, void *user) {
    neap_tensor calls = neap_weight(self, "calls");
    neap_update_state(calls, neap_add_scalar(calls, 1));
    out[0] = in[0];
}

/* Leaves any error in the context. */
static struct job make_job(neap_ctx *ctx, bool has_state) {
    neap_layer *net = neap_sequential(neap_root(ctx), "net");
    neap_embedding(net, "embed", CLASSES, WIDTH);
    if (has_state)
        neap_state(neap_callback(net, "count", count_calls), "calls",
                   neap_scalar(ctx, NEAP_I32, 0));
    neap_dropout(net, "dropout", 0.25);
    neap_layer *body = neap_reversible(net, "body", .chunk_rows = (int64_t)2 * STEPS);
    for (int i = 0; i < 2; i++) {
        neap_layer *block = neap_coupling(body, NULL);
        neap_attention(block, "f", WIDTH, 2, .causal = true, .dropout = 0.25);
        neap_mlp(block, "g", WIDTH, 12, .dropout = 0.25);
    }
    neap_linear(net, "head", WIDTH, CLASSES);
    neap_tensor tokens =
        neap_random_integers(ctx, NEAP_I32, NEAP_SHAPE(BATCH, STEPS), 0, CLASSES, neap_make_key(1));
    return (struct job){ctx, net, tokens, neap_copy(tokens), 0, BATCH};
}

static neap_tensor loss_of(void *user) {
    const struct job *job = user;
    int stop = job->first + job->count;
    return neap_cross_entropy(neap_call(job->net, neap_slice(job->tokens, 0, job->first, stop)),
                              neap_slice(job->targets, 0, job->first, stop));
}

static void expect_changed(const char *name, neap_tensor weight, bool is_parameter, void *user) {
    struct values *before = user, now = values_of(weight);
    cr_expect_not(same_bits(now, (struct values){before->at, now.count}), "%s is as it was", name);
    before->at += now.count;
}

TEST(step, lowers_the_loss_moves_every_parameter_and_needs_no_more_memory_as_it_goes) {
    struct job job = make_job(ctx, false);
    neap_optim *optim = neap_adam(job.net, .lr = 0.03);
    struct values before = weights_of(job.net);
    double first = neap_train_step(optim, loss_of, &job), last = first;
    int64_t held = neap_live_bytes(ctx, NEAP_MEMORY_ARENA);
    for (int step = 1; step < 15; step++)
        last = neap_train_step(optim, loss_of, &job);
    cr_expect_lt(last, first / 2, "%g became %g", first, last);
    cr_expect_eq(neap_live_bytes(ctx, NEAP_MEMORY_ARENA), held);
    neap_visit(job.net, expect_changed, &before);
    cr_expect_eq(largest_magnitude(gradients_of(job.net)), 0);
}

TEST(step, equals_forward_backward_and_update_one_by_one) {
    struct job whole = make_job(ctx, true), parts = make_job(OPEN(.seed = 1), true);
    neap_optim *of_whole = neap_adamw(whole.net, .clip_norm = 0.5, .warmup_steps = 2);
    neap_optim *of_parts = neap_adamw(parts.net, .clip_norm = 0.5, .warmup_steps = 2);
    for (int step = 0; step < 3; step++) {
        neap_tensor loss = loss_of(&parts);
        neap_backward(loss);
        neap_update(of_parts);
        EXPECT_VALUES(loss, neap_train_step(of_whole, loss_of, &whole));
    }
    EXPECT_SAME_BITS(weights_of(parts.net), weights_of(whole.net));
    close_context(parts.ctx);
}

static struct values trained_in_micro_batches(int parts) {
    struct job job = make_job(OPEN(), false);
    neap_optim *optim =
        neap_sgd(job.net, .lr = 0.1, .momentum = 0.5, .clip_norm = 1, .accumulate = parts);
    job.count = BATCH / parts;
    for (int call = 0; call < 2 * parts; call++) {
        cr_expect_eq(neap_step(job.ctx), call / parts);
        job.first = call % parts * job.count;
        neap_train_step(optim, loss_of, &job);
    }
    cr_expect_eq(neap_applied_updates(optim), 2);
    struct values weights = weights_of(job.net);
    close_context(job.ctx);
    return weights;
}

/* One different mask would move weights a thousand times further than this allows. */
TEST(accumulation, micro_batches_see_the_whole_batchs_dropout_and_give_its_update) {
    struct values whole = trained_in_micro_batches(1);
    expect_close(HERE, trained_in_micro_batches(2), whole, 0, 2e-6);
    expect_close(HERE, trained_in_micro_batches(BATCH), whole, 0, 2e-6);
}

TEST(accumulation, parts_of_any_sizes_do_the_same_if_they_come_in_order) {
    struct job job = make_job(OPEN(), false);
    neap_optim *optim = neap_sgd(job.net, .lr = 0.1, .momentum = 0.5, .clip_norm = 1);
    const int cuts[] = {0, 1, 4, BATCH};
    for (int call = 0; call < 6; call++) {
        job.first = cuts[call % 3];
        job.count = cuts[call % 3 + 1] - job.first;
        neap_train_part(optim, loss_of, &job, job.first + 1, job.count, BATCH);
        EXPECT_ERROR(job.ctx, NEAP_ERROR_ARGUMENT, text("starts at example %d", job.first));
        neap_train_part(optim, loss_of, &job, job.first, job.count, BATCH);
    }
    expect_close(HERE, weights_of(job.net), trained_in_micro_batches(1), 0, 2e-6);
    close_context(job.ctx);
}

TEST(accumulation, starts_again_after_a_micro_batch_fails) {
    struct job hit = make_job(ctx, false), spared = make_job(OPEN(.seed = 1), false);
    neap_optim *of_hit = neap_sgd(hit.net, .lr = 0.1, .accumulate = 2);
    neap_optim *of_spared = neap_sgd(spared.net, .lr = 0.1, .accumulate = 2);
    neap_train_step(of_hit, loss_of, &hit);
    neap_assign(hit.targets, neap_scalar_like(hit.targets, CLASSES));
    EXPECT_REFUSED(neap_train_step(of_hit, loss_of, &hit), INDEX, "5");
    neap_assign(hit.targets, hit.tokens);
    for (int call = 0; call < 2; call++) {
        neap_train_step(of_hit, loss_of, &hit);
        neap_train_step(of_spared, loss_of, &spared);
    }
    EXPECT_SAME_BITS(weights_of(hit.net), weights_of(spared.net));
    close_context(spared.ctx);
}

TEST(step, uses_a_gradient_that_the_caller_has_assigned) {
    neap_tensor weight = neap_parameter(neap_root(ctx), "w", NEAP_SHAPE(2), NEAP_CONSTANT(0));
    neap_optim *optim = neap_sgd(neap_root(ctx), .lr = 1);
    neap_assign(neap_grad(weight), VECTOR(ctx, NEAP_F32, 1, 2));
    neap_update(optim);
    neap_backward(neap_sum(weight));
    neap_assign(neap_slice(neap_grad(weight), 0, 0, 1), VECTOR(ctx, NEAP_F32, 10));
    neap_update(optim);
    EXPECT_VALUES(weight, -11, -3);
}

TEST(step, reading_a_gradient_does_not_make_an_unused_weight_decay) {
    neap_tensor weight = neap_parameter(neap_root(ctx), "w", NEAP_SCALAR, NEAP_CONSTANT(1));
    neap_optim *optim = neap_adamw(neap_root(ctx), .lr = 0.1, .weight_decay = 0.5);
    EXPECT_VALUES(neap_grad(weight), 0);
    neap_update(optim);
    EXPECT_VALUES(weight, 1);
}

TEST(step, leaves_frozen_parameters_alone_and_trains_them_once_thawed) {
    struct job job = make_job(ctx, false);
    neap_layer *body = neap_child(job.net, "body");
    struct values before = weights_of(body);
    neap_freeze(body);
    neap_optim *optim = neap_adamw(job.net, .weight_decay = 0.5);
    neap_train_step(optim, loss_of, &job);
    EXPECT_SAME_BITS(weights_of(body), before);
    neap_unfreeze(body);
    neap_backward(loss_of(&job));
    neap_freeze(body);
    neap_update(optim);
    EXPECT_SAME_BITS(weights_of(body), before);
    neap_unfreeze(body);
    neap_train_step(optim, loss_of, &job);
    neap_visit(body, expect_changed, &before);
}

static neap_tensor whole_output(void *user) {
    const struct job *job = user;
    return neap_call(job->net, job->tokens);
}

static neap_tensor stale_loss(void *user) {
    neap_tensor loss = loss_of(user);
    neap_drop(loss);
    return loss;
}

static neap_tensor no_loss(void *user) {
    loss_of(user);
    return NEAP_NONE;
}

static neap_tensor target_out_of_range(void *user) {
    const struct job *job = user;
    return neap_cross_entropy(whole_output(user), neap_add_scalar(job->targets, 70));
}

static neap_tensor fails_late_in_backward(void *user) {
    const struct job *job = user;
    neap_tensor loss = loss_of(user);
    neap_assign(job->tokens, job->targets);
    return loss;
}

static neap_tensor gives_up(void *user) {
    neap_tensor loss = loss_of(user);
    neap_fail(loss.ctx, "no more");
    cr_expect_neq(neap_recover(loss.ctx), NEAP_OK);
    return loss;
}

TEST(step, a_failed_one_changes_no_weight_state_or_moment) {
    const struct {
        neap_loss_function *loss;
        neap_status status;
        const char *cause;
    } failures[] = {
        {whole_output, NEAP_ERROR_SHAPE, "[6, 3, 5]"},
        {stale_loss, NEAP_ERROR_HANDLE, "stale"},
        {no_loss, NEAP_ERROR_HANDLE, "no tensor"},
        {target_out_of_range, NEAP_ERROR_INDEX, "[0, 5)"},
        {fails_late_in_backward, NEAP_ERROR_ARGUMENT, "overwritten"},
        {gives_up, NEAP_ERROR_USER, "no more"},
        {NULL, NEAP_ERROR_ARGUMENT, "loss"},
    };
    struct job hit = make_job(ctx, true), spared = make_job(OPEN(.seed = 1), true);
    neap_optim *of_hit = neap_adamw(hit.net), *of_spared = neap_adamw(spared.net);
    for (int i = 0; i < LENGTH(failures); i++) {
        int64_t working = neap_live_bytes(ctx, NEAP_MEMORY_WORKING);
        cr_expect(isnan(neap_train_step(of_hit, failures[i].loss, &hit)));
        cr_expect(isnan(neap_train_step(of_hit, loss_of, &hit)));
        EXPECT_ERROR(ctx, failures[i].status, failures[i].cause);
        cr_expect_eq(neap_live_bytes(ctx, NEAP_MEMORY_WORKING), working, "%s", failures[i].cause);
        EXPECT_SAME_BITS(weights_of(hit.net), weights_of(spared.net));
        cr_expect_eq(neap_train_step(of_hit, loss_of, &hit),
                     neap_train_step(of_spared, loss_of, &spared), "%s", failures[i].cause);
    }
    EXPECT_SAME_BITS(weights_of(hit.net), weights_of(spared.net));
    close_context(spared.ctx);
}

TEST(step, an_update_by_hand_after_a_fault_in_the_data_changes_nothing) {
    struct job job = make_job(ctx, false);
    neap_optim *optim = neap_adamw(job.net);
    struct values before = weights_of(job.net);
    neap_backward(target_out_of_range(&job));
    cr_expect_eq(neap_update(optim), NEAP_ERROR_INDEX);
    neap_recover(ctx);
    EXPECT_SAME_BITS(weights_of(job.net), before);
    cr_expect(neap_step(ctx) == 0 && neap_applied_updates(optim) == 0);
    cr_expect_eq(largest_magnitude(gradients_of(job.net)), 0);
}

static neap_tensor step_inside(void *user) {
    neap_train_step(user, step_inside, user);
    return NEAP_NONE;
}

TEST(step, inside_another_is_an_error) {
    neap_optim *optim = neap_sgd(neap_linear(neap_root(ctx), "layer", 1, 1));
    EXPECT_REFUSED(neap_train_step(optim, step_inside, optim), ARGUMENT, "step");
}

struct outcome {
    bool ran_out;
    struct values weights; /* none if the model or its optimizer did not fit */
    int64_t held, needed;  /* by the arena, and by the tensors in it */
};

/* Trains for two steps while a filler takes all but `room` bytes of the budget, so that any amount
 * can be tried on a device that grows in large pieces. Then drops the filler and finishes. */
static struct outcome train_within(int64_t budget, int64_t room, neap_policy policy) {
    neap_ctx *ctx = OPEN(.budget = budget, .threads = 2);
    neap_tensor filler = neap_zeros(ctx, NEAP_U8, NEAP_SHAPE(budget - room));
    neap_set_policy(neap_root(ctx), policy);
    struct job job = make_job(ctx, true);
    neap_optim *optim = neap_adamw(job.net);
    int64_t working = neap_live_bytes(ctx, NEAP_MEMORY_WORKING);
    for (int step = 0; step < 2; step++)
        neap_train_step(optim, loss_of, &job);
    cr_expect_eq(neap_live_bytes(ctx, NEAP_MEMORY_WORKING), working, "in %ld bytes", (long)room);
    struct outcome outcome = {neap_error(ctx), .held = neap_peak_bytes(ctx, NEAP_MEMORY_ARENA)};
    for (int kind = NEAP_MEMORY_WEIGHTS; kind <= NEAP_MEMORY_WORKSPACE; kind++)
        outcome.needed += neap_peak_bytes(ctx, (neap_memory_kind)kind);
    cr_expect_leq(outcome.held, budget);
    if (outcome.ran_out)
        EXPECT_ERROR(ctx, NEAP_ERROR_MEMORY, "budget");
    if (optim) {
        neap_drop(filler);
        while (neap_applied_updates(optim) < 2 && !neap_error(ctx))
            neap_train_step(optim, loss_of, &job);
        outcome.weights = weights_of(job.net);
    }
    close_context(ctx);
    return outcome;
}

static void sweep_budgets(neap_policy policy) {
    struct outcome ample = train_within(NEAP_GIB(1), NEAP_GIB(1), policy), outcome;
    int points = test_device_is_host() ? heavy(400, 40) : 16;
    int64_t budget = 2 * ample.held, stride = ample.needed / points + 1, room = 0;
    int failed_builds = 0, failed_steps = 0;
    do {
        room += stride;
        outcome = train_within(budget, room, policy);
        failed_builds += outcome.weights.count == 0;
        failed_steps += outcome.weights.count > 0 && outcome.ran_out;
        if (outcome.weights.count > 0)
            expect_same_bits(text("in %ld bytes", (long)room), outcome.weights, ample.weights);
    } while (outcome.ran_out && room + stride < budget);
    cr_expect_not(outcome.ran_out);
    /* Building takes so little that only a fine sweep stops it. */
    cr_expect((failed_builds > 0 || points < 400) && failed_steps > 0, "%d and %d", failed_builds,
              failed_steps);
}

TEST(budget, running_out_anywhere_in_a_stored_run_is_an_error_that_loses_nothing) {
    sweep_budgets(NEAP_POLICY_STORE);
}

TEST(budget, running_out_anywhere_in_a_recomputed_run_is_an_error_that_loses_nothing) {
    sweep_budgets(NEAP_POLICY_RECOMPUTE);
}

TEST(budget, running_out_anywhere_in_a_reversed_run_is_an_error_that_loses_nothing) {
    sweep_budgets(NEAP_POLICY_REVERSE);
}
