/* Fits a small network to a wave, in any number of processes. Each takes its share of every batch,
 * and the losses are those of one process, to rounding.
 *
 *     data_parallel
 *     mpirun -n 3
 * data_parallel */
#include <neap.h>

#include <math.h>

enum { EXAMPLES = 1000, HELD_OUT = 100, BATCH = 64, EPOCHS = 20, HIDDEN = 32 };

static float inputs[EXAMPLES + HELD_OUT], targets[EXAMPLES + HELD_OUT];

struct task {
    neap_layer *net;
    neap_batcher *batcher;
    int offset; /* of the batcher's examples in the arrays */
};

static neap_tensor loss(void *user) {
    const struct task *task = user;
    neap_tensor x = neap_batch(task->batcher, NEAP_F32, NEAP_SHAPE(1), inputs + task->offset);
    neap_tensor y = neap_batch(task->batcher, NEAP_F32, NEAP_SHAPE(1), targets + task->offset);
    return neap_mean(neap_square(neap_sub(neap_call(task->net, x), y)));
}

static void train(neap_team *team, neap_layer *net) {
    struct task task = {
        net, neap_examples(neap_layer_context(net), EXAMPLES, BATCH, .epochs = EPOCHS), 0};
    neap_optim *adam = neap_adam(net, .lr = 2e-2, .cosine_steps = neap_batch_count(task.batcher));
    while (neap_next_batch(task.batcher)) {
        int64_t total = neap_batch_size(task.batcher);
        neap_share own = neap_team_share(team, total);
        neap_narrow_batch(task.batcher, own.first, own.count);
        double value = neap_train_part(adam, loss, &task, own.first, own.count, total);
        if (neap_team_rank(team) == 0 && neap_batch_number(task.batcher) % 80 == 0)
            printf("epoch %d: loss %.5f\n", (int)neap_batch_epoch(task.batcher), value);
    }
}

static double evaluate(neap_team *team, neap_layer *net) {
    neap_ctx *ctx = neap_layer_context(net);
    struct task task = {net, neap_examples(ctx, HELD_OUT, HELD_OUT), EXAMPLES};
    neap_share own = neap_team_share(team, HELD_OUT);
    neap_next_batch(task.batcher);
    neap_narrow_batch(task.batcher, own.first, own.count);
    double mean = 0;
    neap_scope scope = neap_no_grad(ctx);
    if (own.count > 0)
        neap_item(loss(&task), &mean);
    neap_scope_close(scope);
    double sum = mean * (double)own.count;
    neap_team_sum(ctx, &sum, 1);
    return sum / HELD_OUT;
}

int main(void) {
    for (int i = 0; i < EXAMPLES + HELD_OUT; i++) {
        inputs[i] = (float)(6 * fmod(i * 0.618034, 1) - 3);
        targets[i] = sinf(2 * inputs[i]);
    }
    neap_team *team = neap_join();
    neap_ctx *ctx = neap_open(.team = team, .seed = 1);
    neap_layer *net = neap_sequential(neap_root(ctx), "net");
    neap_linear(net, "in", 1, HIDDEN);
    neap_activation(net, NULL, neap_tanh);
    neap_linear(net, "middle", HIDDEN, HIDDEN);
    neap_activation(net, NULL, neap_tanh);
    neap_linear(net, "out", HIDDEN, 1);

    train(team, net);
    double held_out = evaluate(team, net);

    /* After the sum every rank has the error of any, so one can speak for all. */
    bool has_failed = neap_error(ctx) != NEAP_OK;
    if (neap_team_rank(team) == 0 && has_failed)
        (void)fprintf(stderr, "%s\n", neap_message(ctx));
    else if (neap_team_rank(team) == 0)
        printf("validation loss %.5f\n", held_out);
    neap_close(ctx);
    neap_leave(team);
    return has_failed;
}
