/* Trains one model under each memory policy, and compares the bits. */
#include "tests/reversible/models.h"

static void mix_policies(neap_layer *layer, uint64_t *state) {
    neap_set_policy(layer, (neap_policy)next_below(state, NEAP_POLICY_REVERSE + 1));
    for (int i = 0; i < neap_child_count(layer); i++)
        mix_policies(neap_child_at(layer, i), state);
}

neap_tensor model_output(const struct model *model) {
    neap_tensor output = NEAP_NONE;
    neap_call_many(model->net, model->inputs, model->input_count, &output, 1);
    return output;
}

static neap_tensor default_loss(void *user) {
    neap_tensor output = model_output(user);
    if (neap_error(output.ctx))
        return output;
    return neap_squared_error(output, noise(output.ctx, NEAP_F32, neap_shape_of(output), 99));
}

struct model open_model(model_builder *build, uint64_t variant, neap_policy policy) {
    neap_ctx *ctx = OPEN(.guard_memory = true, .threads = 2);
    struct model model = {ctx, neap_sequential(neap_root(ctx), "net"), .input_count = 1,
                          .variant = variant, .loss = default_loss};
    build(&model);
    if (policy == NEAP_POLICY_INHERIT)
        mix_policies(model.net, &variant);
    else
        neap_set_policy(neap_root(ctx), policy);
    REQUIRE_OK(ctx);
    return model;
}

/* The loss and the inputs' gradients, the weights' gradients, and the weights after training. */
struct record {
    struct values outside, gradients, trained;
};

static struct record train(model_builder *build, uint64_t variant, neap_policy policy) {
    struct model model = open_model(build, variant, policy);
    neap_layer *root = neap_root(model.ctx);
    neap_optim *optim = neap_adam(root, .lr = 0.01);
    struct values input = values_of(model.inputs[0]);
    neap_tensor loss = model.loss(&model);
    neap_backward(loss);
    require_ok(text("variant %d, policy %d", (int)variant, policy), model.ctx);
    struct record record = {values_of(loss), .gradients = gradients_of(root)};
    for (int i = 0; i < model.input_count; i++)
        if (neap_needs_grad(model.inputs[i]))
            record.outside = join_values(record.outside, values_of(neap_grad(model.inputs[i])));
    neap_update(optim);
    for (int step = 0; step < 2; step++)
        neap_train_step(optim, model.loss, &model);
    record.trained = weights_of(root);
    EXPECT_SAME_BITS(values_of(model.inputs[0]), input);
    cr_expect_eq(neap_applied_updates(optim), 3);
    close_context(model.ctx);
    return record;
}

void expect_same_under_every_policy(model_builder *build, uint64_t variant) {
    const neap_policy others[] = {NEAP_POLICY_RECOMPUTE, NEAP_POLICY_REVERSE, NEAP_POLICY_INHERIT};
    struct record stored = train(build, variant, NEAP_POLICY_STORE);
    cr_expect(isnormal(largest_magnitude(stored.gradients)), "variant %d", (int)variant);
    for (int i = 0; i < LENGTH(others); i++) {
        struct record record = train(build, variant, others[i]);
        const char *where = text("variant %d, policy %d", (int)variant, others[i]);
        expect_same_bits(text("%s: loss and inputs", where), record.outside, stored.outside);
        expect_same_bits(text("%s: gradients", where), record.gradients, stored.gradients);
        expect_same_bits(text("%s: weights", where), record.trained, stored.trained);
    }
    free_scratch();
}

neap_layer *add_coupling_around(neap_layer *stack, neap_forward *f, void *user, int64_t width) {
    neap_layer *block = neap_coupling(stack, NULL);
    neap_layer *branch = neap_callback(block, "f", f, .user = user);
    neap_linear(block, "g", width, width);
    return branch;
}

struct values output_and_gradients(model_builder *build, uint64_t variant, neap_policy policy) {
    struct model model = open_model(build, variant, policy);
    neap_tensor y = model_output(&model);
    neap_backward(neap_sum(neap_mul(y, y)));
    struct values all = join_values(values_of(y), gradients_of(model.net));
    close_context(model.ctx);
    return all;
}
