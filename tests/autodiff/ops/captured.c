/* Runs each op, with its derivative, in a captured step. A replay on other values must give what a
 * plain step gives, which it cannot if the op computes on the host or keeps a pointer there. */
#include "tests/autodiff/ops/trials.h"

struct bench {
    neap_layer *net;
    neap_optim *optim;
    const struct op_case *done;
    struct storage storage;
    neap_tensor output;
};

/* The optimizer's own parameter makes sure that there is something to train. */
static neap_tensor plain_loss(void *user) {
    struct bench *bench = user;
    neap_tensor output = call_case(bench->storage.tensors, &bench->storage);
    neap_tensor loss = neap_sum(neap_weight(bench->net, "weight"));
    neap_assign(bench->output, output);
    return neap_needs_grad(output)
               ? neap_add(loss, neap_cast(neap_sum(neap_square(output)), NEAP_F32))
               : loss;
}

static neap_tensor captured_loss(const neap_tensor *inputs, void *user) {
    return plain_loss(user);
}

/* The output and the gradients, which it clears. */
static struct values take_results(const struct bench *bench) {
    struct values results = values_of(bench->output);
    neap_assign(bench->output, neap_scalar_like(bench->output, 0));
    for (int i = 0; i < bench->storage.count; i++) {
        neap_tensor x = bench->storage.tensors[i];
        if (holds_floats(x)) {
            results = join_values(results, values_of(neap_grad(x)));
            neap_zero_grad(x);
        }
    }
    return results;
}

static void compare_replay(struct bench *bench, neap_capture *capture, const char *where) {
    neap_replay_step(capture, NULL, 0);
    require_ok(where, bench->output.ctx);
    take_results(bench);
    for (int i = 0; i < bench->storage.count; i++) {
        neap_tensor x = bench->storage.tensors[i];
        if (holds_floats(x))
            neap_assign(x, neap_mul_scalar(neap_detach(x), 0.75));
    }
    neap_replay_step(capture, NULL, 0);
    cr_expect_eq(neap_replayed_calls(capture), 1, "%s", where);
    struct values replayed = take_results(bench);
    neap_train_step(bench->optim, plain_loss, bench);
    expect_same_bits(where, replayed, take_results(bench));
}

/* The gradients' memory is made ahead, since a step that leaves a new tensor is not replayed. */
static void try_first_trial(const struct trial *trial, void *user) {
    struct bench *bench = user;
    if (trial->op == bench->done || trial->arrangement != 1)
        return;
    bench->done = trial->op;
    neap_ctx *ctx = neap_layer_context(bench->net);
    neap_scope scope = neap_scope_open(ctx);
    bench->storage = make_storage(ctx, trial);
    bench->output = neap_copy(call_case(bench->storage.tensors, &bench->storage));
    for (int i = 0; i < bench->storage.count; i++)
        if (holds_floats(bench->storage.tensors[i]))
            bench->storage.tensors[i] = neap_variable(bench->storage.tensors[i]);
    take_results(bench);
    neap_capture *capture = neap_capture_step(bench->optim, captured_loss, bench);
    compare_replay(bench, capture, trial_name(trial));
    neap_forget_recordings(capture);
    neap_scope_close(scope);
}

TEST(captured_ops, a_replay_gives_the_values_and_gradients_of_a_plain_step) {
    neap_ctx *unguarded = OPEN();
    struct bench bench = {.net = neap_linear(neap_root(unguarded), "net", 1, 1, .bias = false)};
    bench.optim = neap_sgd(bench.net);
    for_each_trial(SMALL, try_first_trial, &bench);
    close_context(unguarded);
}
