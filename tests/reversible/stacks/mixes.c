/* Split a vector in two, a += dense(b), swap, merge. This must train however its parts are
 * written. */
#include "tests/reversible/stacks/results.h"

enum { WIDTH = 20, HALF = WIDTH / 2, BATCH = 4 };

struct mix {
    bool coupling, ends, container; /* whether each is reversible */
    bool selects;                   /* rather than swaps */
};

static void split(neap_layer *self, const neap_tensor *inputs, neap_tensor *outputs, void *user) {
    neap_split(inputs[0], -1, NULL, 2, outputs);
}

static void merge(neap_layer *self, const neap_tensor *inputs, neap_tensor *outputs, void *user) {
    outputs[0] = neap_concatenate(inputs, 2, -1);
}

static void add(neap_layer *self, const neap_tensor *inputs, neap_tensor *outputs, void *user) {
    outputs[0] = neap_add(inputs[0], neap_call(neap_child(self, "dense"), inputs[1]));
    outputs[1] = inputs[1];
}

static neap_layer *build(neap_ctx *ctx, struct mix mix) {
    neap_layer *root = neap_root(ctx);
    neap_layer *net = mix.container ? neap_series(root, "net") : neap_sequential(root, "net");
    if (mix.ends)
        neap_reversible_split(net, "split", -1, NULL, 2);
    else
        neap_callback(net, "split", split, .outputs = 2);
    neap_linear(mix.coupling ? neap_half_residual(net, "add")
                             : neap_callback(net, "add", add, .inputs = 2, .outputs = 2),
                "dense", HALF, HALF);
    if (mix.selects)
        neap_select(net, "swap", 2, (const int[]){1, 0}, 2);
    else
        neap_swap(net, "swap");
    if (mix.ends)
        neap_reversible_merge(net, "merge", -1, NULL, 2);
    else
        neap_callback(net, "merge", merge, .inputs = 2);
    return net;
}

struct task {
    neap_layer *net;
    neap_tensor x, target, weights;
};

static neap_tensor loss(void *user) {
    const struct task *task = user;
    return neap_squared_error(neap_call(task->net, task->x), task->target,
                              .weights = task->weights);
}

/* The target is (b, a + b / 2), which the model can reach. Returns the losses, then the weights. */
static struct values train(struct mix mix, neap_policy policy, int steps) {
    neap_ctx *ctx = OPEN(.seed = 5, .guard_memory = test_device_is_host());
    struct task task = {.net = build(ctx, mix),
                        .x = noise(ctx, NEAP_F32, NEAP_SHAPE(BATCH, WIDTH), 1),
                        .weights = VECTOR(ctx, NEAP_F32, 1, 0.5, 2, 0)};
    neap_tensor a = neap_slice(task.x, 1, 0, HALF), b = neap_slice(task.x, 1, HALF, WIDTH);
    task.target = neap_concatenate((neap_tensor[]){b, neap_add(a, neap_mul_scalar(b, 0.5))}, 2, 1);
    neap_set_policy(task.net, policy);
    neap_optim *adam = neap_adam(task.net, .lr = 0.01);
    struct values losses = new_values(steps);
    for (int step = 0; step < steps; step++)
        losses.at[step] = neap_train_step(adam, loss, &task);
    REQUIRE_OK(ctx);
    struct values record = join_values(losses, weights_of(task.net));
    close_context(ctx);
    return record;
}

TEST(mixes, all_eight_train_alike_with_a_swap_or_a_select) {
    int steps = heavy(60, 12);
    struct values ordinary = train((struct mix){0}, NEAP_POLICY_STORE, steps);
    for (unsigned bits = 0; bits < 16; bits++) {
        struct mix mix = {bits & 1, bits & 2, bits & 4, bits & 8};
        const char *where = text("mix %u", bits);
        struct values reversed = train(mix, NEAP_POLICY_REVERSE, steps);
        cr_expect_lt(reversed.at[steps - 1], reversed.at[0] / heavy(100, 3), "%s", where);
        expect_same_bits(where, reversed, train(mix, NEAP_POLICY_STORE, steps));
        expect_close(where, reversed, ordinary, 0, 1e-4);
    }
}
