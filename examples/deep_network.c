/* Trains a network of 500 reversible blocks to tell ten noisy 28 x 28 patterns apart. Its
 * activations need no more memory than those of one block.
 *
 *     deep_network
 * [STEPS] */
#include <neap.h>

#include <stdlib.h>

enum { PIXELS = 784, CLASSES = 10, WIDTH = 64, HIDDEN = 256, BLOCKS = 500, BATCH = 32 };

struct task {
    neap_layer *net;
    neap_tensor patterns, images, labels;
};

static neap_layer *build_network(neap_ctx *ctx) {
    neap_layer *net = neap_sequential(neap_root(ctx), "net");
    neap_linear(net, "in", PIXELS, WIDTH);
    neap_layer *body = neap_reversible(net, "body"); /* x -> (x, x) -> children -> mean */
    for (int i = 0; i < BLOCKS; i++) {
        neap_layer *block = neap_coupling(body, NULL); /* a += f(b); b += g(a) */
        neap_mlp(block, "f", WIDTH, HIDDEN);
        neap_mlp(block, "g", WIDTH, HIDDEN);
    }
    neap_set_policy(body, NEAP_POLICY_REVERSE); /* under a budget, the default stores what fits */
    neap_linear(net, "out", WIDTH, CLASSES);
    return net;
}

/* Each image is its class's pattern under as much noise. */
static void next_batch(neap_ctx *ctx, struct task *task) {
    neap_key key = neap_call_key(ctx); /* a new one every step */
    task->labels =
        neap_random_integers(ctx, NEAP_I32, NEAP_SHAPE(BATCH), 0, CLASSES, neap_fold_key(key, 0));
    neap_tensor noise =
        neap_random_normal(ctx, NEAP_F32, NEAP_SHAPE(BATCH, PIXELS), neap_fold_key(key, 1));
    task->images = neap_add(neap_apply_embedding(task->labels, task->patterns), noise);
}

static neap_tensor loss(void *user) {
    const struct task *task = user;
    return neap_cross_entropy(neap_call(task->net, task->images), task->labels);
}

int main(int argc, char **argv) {
    char *end = NULL;
    long steps = argc > 1 ? strtol(argv[1], &end, 10) : 30;
    if (argc > 2 || steps < 1 || (end && *end)) {
        (void)fprintf(stderr, "usage: %s [STEPS]\n", argv[0]);
        return 2;
    }

    neap_ctx *ctx = neap_open(.budget = NEAP_MIB(512), .seed = 1);
    struct task task = {.net = build_network(ctx)};
    task.patterns =
        neap_random_normal(ctx, NEAP_F32, NEAP_SHAPE(CLASSES, PIXELS), neap_make_key(2));
    neap_optim *adam = neap_adamw(task.net, .lr = 1e-3, .warmup_steps = 100);

    for (long step = 1; step <= steps && !neap_error(ctx); step++) {
        neap_scope scope = neap_scope_open(ctx); /* frees the batch */
        next_batch(ctx, &task);
        printf("step %ld: loss %.4f\n", step, neap_train_step(adam, loss, &task));
        neap_scope_close(scope);
    }

    int failed = neap_error(ctx) != NEAP_OK;
    if (failed)
        (void)fprintf(stderr, "%s\n", neap_message(ctx));
    else
        printf("weights %.1f MiB, activations at most %.2f MiB\n",
               (double)neap_live_bytes(ctx, NEAP_MEMORY_WEIGHTS) / NEAP_MIB(1),
               (double)neap_peak_bytes(ctx, NEAP_MEMORY_WORKING) / NEAP_MIB(1));
    neap_close(ctx);
    return failed;
}
