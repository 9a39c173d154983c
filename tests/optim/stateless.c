/* The stateless update. */
#include "tests/optim/methods.h"

enum { PARAMETERS = 3, STATE = 1 + 3 * PARAMETERS };

#define UPDATE(optim, ...) \
    neap_update_stateless(optim, .parameter_count = PARAMETERS, .state_count = STATE, __VA_ARGS__)

struct job {
    neap_layer *net;
    neap_optim *optim;
    neap_tensor live[PARAMETERS];
};

static struct job make_job(neap_ctx *ctx, neap_optim_options options) {
    neap_layer *net = neap_sequential(neap_root(ctx), NULL);
    neap_layer *embed = neap_embedding(net, "embed", 27, 5, .sparse = true);
    neap_layer *head = neap_linear(net, "head", 5, 3);
    options.clip_norm = 1;
    neap_optim *optim = neap_optim_with(net, &options);
    neap_group(optim, "*.bias", .lr_scale = 2, .weight_decay = 0);
    return (struct job){
        net,
        optim,
        {neap_weight(embed, "weight"), neap_weight(head, "weight"), neap_weight(head, "bias")}};
}

static void gather_gradients(const struct job *job, int step) {
    neap_tensor tokens = VECTOR(neap_layer_context(job->net), NEAP_I32, step, 26, step);
    neap_backward(neap_sum(neap_square(neap_call(job->net, tokens))));
}

static struct values joined(const neap_tensor *tensors, int count) {
    struct values all = new_values(0);
    for (int i = 0; i < count; i++)
        if (!neap_is_none(tensors[i]))
            all = join_values(all, values_of(tensors[i]));
    return all;
}

static struct values everything_of(const struct job *job) {
    return join_values(join_values(weights_of(job->net), gradients_of(job->net)),
                       state_of(job->optim));
}

TEST(stateless_update, a_chain_of_plain_tensors_has_the_stateful_bits) {
    for (int method = 0; method < METHOD_COUNT; method++) {
        struct job job = make_job(ctx, method_at(method)), idle = make_job(ctx, method_at(method));
        neap_tensor parameters[PARAMETERS], gradients[PARAMETERS], state[STATE];
        cr_assert_eq(neap_list_optim_state(idle.optim, state, STATE), STATE);
        for (int i = 0; i < PARAMETERS; i++)
            parameters[i] = neap_copy(neap_detach(job.live[i]));
        struct values untouched = everything_of(&idle);
        for (int step = 0; step < 3; step++) {
            gather_gradients(&job, step);
            for (int i = 0; i < PARAMETERS; i++)
                gradients[i] = neap_grad(job.live[i]);
            UPDATE(idle.optim, .parameters = parameters, .gradients = gradients, .state = state,
                   .new_parameters = parameters, .new_state = state);
            neap_update(job.optim);
        }
        const char *where = text("method %d", method);
        expect_same_bits(where, joined(parameters, PARAMETERS), weights_of(job.net));
        expect_same_bits(where, joined(state, STATE), state_of(job.optim));
        expect_same_bits(where, everything_of(&idle), untouched);
    }
}

TEST(stateless_update, live_parameters_and_state_stay_as_they_are) {
    struct job job = make_job(ctx, method_at(0));
    gather_gradients(&job, 0);
    neap_update(job.optim);
    gather_gradients(&job, 1);
    struct values before = everything_of(&job);
    neap_tensor own[STATE], parameters[2][PARAMETERS], state[2][STATE];
    neap_list_optim_state(job.optim, own, STATE);
    UPDATE(job.optim, .parameters = job.live, .state = own, .new_parameters = parameters[0],
           .new_state = state[0]);
    UPDATE(job.optim, .new_parameters = parameters[1], .new_state = state[1]);
    EXPECT_SAME_BITS(everything_of(&job), before);
    cr_expect(neap_step(ctx) == 1 && !neap_needs_grad(parameters[0][1]));

    neap_update(job.optim);
    for (int i = 0; i < 2; i++) {
        EXPECT_SAME_BITS(joined(parameters[i], PARAMETERS), weights_of(job.net));
        EXPECT_SAME_BITS(joined(state[i], STATE), state_of(job.optim));
    }
}

/* Adds the bias that one update would give, if the bias's gradient were all ones. */
static void look_ahead(neap_layer *self, const neap_tensor *in, neap_tensor *out, void *user) {
    const struct job *job = user;
    neap_tensor parameters[PARAMETERS], gradients[PARAMETERS] = {0};
    gradients[2] = neap_broadcast(neap_scalar_like(in[0], 1), NEAP_SHAPE(3));
    UPDATE(job->optim, .gradients = gradients, .new_parameters = parameters);
    out[0] = neap_mul(in[0], neap_sub(parameters[2], neap_detach(job->live[2])));
}

static neap_tensor through(void *layer) {
    return neap_sum(
        neap_call(layer, neap_ones(neap_layer_context(layer), NEAP_F32, NEAP_SHAPE(3))));
}

TEST(stateless_update, nests_in_a_replayed_block_of_another_optimizers_step) {
    struct job inner = make_job(ctx, *NEAP_ADAM_OPTIONS());
    struct values before = everything_of(&inner);
    neap_layer *net = neap_sequential(neap_root(ctx), "outer");
    neap_layer *first = neap_linear(net, "first", 3, 3, .weight_init = NEAP_CONSTANT(0),
                                    .bias_init = NEAP_CONSTANT(0));
    neap_mark_block(neap_callback(net, "ahead", look_ahead, .user = &inner));
    neap_train_step(neap_sgd(net, .lr = 1000, .update_in_backward = true), through, net);
    EXPECT_NEAR(neap_weight(first, "bias"), 1e-3, 2, 2, 2);
    EXPECT_SAME_BITS(everything_of(&inner), before);
}

TEST(stateless_update, a_bad_gradient_or_a_frozen_parameter_is_only_copied) {
    struct job job = make_job(ctx, method_at(2));
    neap_tensor parameters[PARAMETERS], gradients[PARAMETERS] = {0}, state[STATE];
    gradients[2] = VECTOR(ctx, NEAP_F32, 1, INFINITY, 1);
    UPDATE(job.optim, .gradients = gradients, .new_parameters = parameters, .new_state = state);
    EXPECT_SAME_BITS(joined(parameters, PARAMETERS), weights_of(job.net));
    EXPECT_VALUES(state[0], 1);
    cr_expect_eq(largest_magnitude(joined(state + 1, STATE - 1)), 0);

    neap_set_trainable(job.live[2], false);
    gradients[2] = VECTOR(ctx, NEAP_F32, 1, 1, 1);
    UPDATE(job.optim, .gradients = gradients, .new_parameters = parameters);
    EXPECT_SAME_BITS(joined(parameters, PARAMETERS), weights_of(job.net));
}

TEST(stateless_update, a_tensor_that_does_not_fit_is_named_and_nothing_is_left_behind) {
    struct job job = make_job(ctx, method_at(3));
    neap_tensor out[PARAMETERS], given[STATE] = {0};
    given[2] = neap_ones(ctx, NEAP_F32, NEAP_SHAPE(4));
    neap_tensor wide = neap_ones(ctx, NEAP_F64, NEAP_SHAPE(3));
    int64_t before = neap_live_bytes(ctx, NEAP_MEMORY_WORKING);
    EXPECT_REFUSED(UPDATE(job.optim, .parameters = given, .new_parameters = out), SHAPE,
                   "value of head.bias", "[3]", "[4]");
    cr_expect_not(neap_is_live(out[0]));
    EXPECT_REFUSED(UPDATE(job.optim, .state = given, .new_parameters = out), ARGUMENT,
                   "first moment for embed.weight");
    EXPECT_REFUSED(neap_update_stateless(job.optim, .new_parameters = out, .parameter_count = 2),
                   ARGUMENT, ".parameter_count to be 3, got 2");
    EXPECT_REFUSED(neap_update_stateless(job.optim, .state = given), ARGUMENT,
                   ".state_count to be 10");
    given[2] = wide;
    EXPECT_REFUSED(UPDATE(job.optim, .gradients = given, .new_parameters = out), DTYPE,
                   "gradient of head.bias", "f64");
    cr_expect_eq(neap_live_bytes(ctx, NEAP_MEMORY_WORKING), before);
}

/* From the count of steps and the bias's gradient, to the new bias. */
static void descend(const neap_tensor *in, neap_tensor *out, void *user) {
    const struct job *job = user;
    neap_tensor parameters[PARAMETERS], gradients[PARAMETERS] = {[2] = in[1]},
                                        state[STATE] = {in[0]};
    UPDATE(job->optim, .gradients = gradients, .state = state, .new_parameters = parameters);
    out[0] = neap_sub(neap_detach(job->live[2]), parameters[2]);
}

TEST(stateless_update, a_capture_follows_the_given_step_and_the_optimizers_rate) {
    neap_optim_options options = *NEAP_SGD_OPTIONS(.warmup_steps = 4);
    options.lr = 1;
    struct job job = make_job(ctx, options);
    neap_capture *capture = neap_capture_forward(ctx, descend, &job);
    const double expected[] = {0.25, 0.5, 0.75, 3};
    for (int step = 0; step < LENGTH(expected); step++) {
        neap_tensor in[] = {neap_scalar(ctx, NEAP_I64, step), VECTOR(ctx, NEAP_F32, 0.5, 0, 0)},
                    out;
        neap_set_lr(job.optim, step == 3 ? 3 : 1);
        neap_scope scope = neap_no_grad(ctx);
        neap_replay(capture, in, 2, &out, 1);
        EXPECT_NEAR(out, 1e-6, expected[step], 0, 0);
        neap_scope_close(scope);
    }
    cr_expect_gt(neap_replayed_calls(capture), 0);
}
