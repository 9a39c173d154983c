/* Random stacks in captured steps, with tensors coming and going between them. */
#include "tests/reversible/stacks/generator.h"

static neap_tensor sum_of_outputs(const neap_tensor *inputs, void *user) {
    const struct specimen *specimen = user;
    neap_tensor outputs[NEAP_MAX_PORTS];
    neap_call_many(specimen->stack, inputs, specimen->input_count, outputs, specimen->output_count);
    neap_tensor loss = neap_mean(neap_tanh(outputs[0]));
    for (int i = 1; i < specimen->output_count; i++)
        loss = neap_add(loss, neap_mean(neap_tanh(outputs[i])));
    return neap_add(loss, neap_sum(neap_weight(neap_root(loss.ctx), "spare")));
}

static neap_tensor plain_loss(void *user) {
    return sum_of_outputs(((const struct specimen *)user)->inputs, user);
}

enum { STEPS = 3 };

/* The losses, the weights, and the tensors that were made on the way. */
static struct values train(uint64_t seed, bool is_captured) {
    neap_ctx *ctx = OPEN(.guard_memory = test_device_is_host(), .threads = 1);
    struct specimen specimen = generate(ctx, seed, (int[FEATURES]){0});
    for (int i = 0; i < specimen.input_count; i++)
        specimen.inputs[i] = neap_copy(neap_detach(specimen.inputs[i]));
    neap_parameter(neap_root(ctx), "spare", NEAP_SCALAR, NEAP_CONSTANT(0)); /* some have no other */
    neap_set_policy(neap_root(ctx), (neap_policy)(NEAP_POLICY_STORE + seed % 3));
    neap_optim *optim = neap_adam(neap_root(ctx), .update_in_backward = seed % 2);
    neap_capture *capture = neap_capture_step(optim, sum_of_outputs, &specimen);
    struct values results = new_values(STEPS);
    neap_tensor bystanders[STEPS];
    uint64_t state = seed;
    for (int step = 0; step < STEPS; step++) {
        bystanders[step] = counting(ctx, NEAP_F32, NEAP_SHAPE(next_below(&state, 300)));
        results.at[step] = is_captured
                               ? neap_replay_step(capture, specimen.inputs, specimen.input_count)
                               : neap_train_step(optim, plain_loss, &specimen);
    }
    require_ok(text("seed %d", (int)seed), ctx);
    cr_expect(!is_captured || neap_replayed_calls(capture) > 0, "seed %d", (int)seed);
    for (int step = 0; step < STEPS; step++)
        results = join_values(results, values_of(bystanders[step]));
    results = join_values(results, weights_of(neap_root(ctx)));
    close_context(ctx);
    return results;
}

TEST(captured_stacks, random_stacks_train_to_the_same_bits) {
    for (int seed = 0; seed < heavy(40, 2); seed++) {
        expect_same_bits(text("seed %d", seed), train((uint64_t)seed, true),
                         train((uint64_t)seed, false));
        free_scratch();
    }
}
