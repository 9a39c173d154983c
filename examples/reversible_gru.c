/* A reversible GRU (MacKay and others, 2018), as a layer of your own inside a loop. It learns to
 * repeat what it saw three steps ago, and then runs backward through 10,000 steps.
 *
 *     reversible_gru */
#include <neap.h>

#include <stdlib.h>

enum { BATCH = 32, HALF = 32, SYMBOLS = 4, DELAY = 3, LENGTH = 16, LONG = 10000, STEPS = 200 };

/* A step forgets at most two bits of each element. */
#define LEAST_GATE 0.25

struct gates {
    neap_tensor keep, update;
};

/* From the other half of the state, and the step's input. */
static struct gates find_gates(neap_layer *self, neap_tensor other, neap_tensor x) {
    neap_tensor both[2], seen = neap_concatenate((neap_tensor[]){other, x}, 2, 1);
    neap_split(neap_sigmoid(neap_call(neap_child(self, "gates"), seen)), 1, NULL, 2, both);
    neap_tensor keep = neap_add_scalar(neap_mul_scalar(both[0], 1 - LEAST_GATE), LEAST_GATE);
    seen = neap_concatenate((neap_tensor[]){neap_mul(both[1], other), x}, 2, 1);
    neap_tensor fresh = neap_tanh(neap_call(neap_child(self, "fresh"), seen));
    return (struct gates){keep, neap_sub(fresh, neap_mul(keep, fresh))};
}

/* Updates the first half, and swaps the two. */
static void forward(neap_layer *self, const neap_tensor *in, neap_tensor *out, void *user) {
    struct gates gates = find_gates(self, in[1], in[2]);
    (void)user;
    out[0] = in[1];
    out[1] = neap_add(neap_exact_mul(in[0], gates.keep, LEAST_GATE), gates.update);
}

static void inverse(neap_layer *self, const neap_tensor *out, neap_tensor *in, void *user) {
    struct gates gates = find_gates(self, out[0], out[2]);
    (void)user;
    in[0] = neap_exact_div(neap_sub(out[1], gates.update), gates.keep, LEAST_GATE);
    in[1] = out[0];
}

static neap_layer *add_gru(neap_layer *parent, const char *name, int step_outputs) {
    neap_layer *loop = neap_loop(parent, name, .step_inputs = 1, .step_outputs = step_outputs);
    for (int i = 0; i < 2; i++) {
        neap_layer *half = neap_reversible_callback(loop, NULL, forward, inverse, .side_inputs = 1);
        neap_linear(half, "gates", HALF + SYMBOLS, 2 * (int64_t)HALF);
        neap_linear(half, "fresh", HALF + SYMBOLS, HALF);
    }
    return loop;
}

static neap_tensor draw_symbols(neap_ctx *ctx, int64_t length) {
    return neap_random_integers(ctx, NEAP_I32, NEAP_SHAPE(length, BATCH), 0, SYMBOLS,
                                neap_call_key(ctx));
}

/* Gives the two last halves, and then any step outputs. */
static void run_gru(neap_layer *gru, neap_tensor sequence, neap_tensor *outputs, int count) {
    neap_tensor zeros = neap_zeros(sequence.ctx, NEAP_F32, NEAP_SHAPE(BATCH, HALF));
    neap_call_many(gru, (neap_tensor[]){zeros, zeros, sequence}, 3, outputs, count);
}

static neap_tensor loss(void *net) {
    neap_tensor symbols = draw_symbols(neap_layer_context(net), LENGTH), outputs[4];
    run_gru(neap_child(net, "gru"), neap_one_hot(symbols, SYMBOLS, NEAP_F32), outputs, 4);
    neap_tensor states = neap_slice(neap_concatenate(outputs + 2, 2, 2), 0, DELAY, LENGTH);
    return neap_cross_entropy(neap_call(neap_child(net, "out"), states),
                              neap_slice(symbols, 0, 0, LENGTH - DELAY));
}

/* Without step outputs, the lost bits are all that grows with the length. */
static void go_far(neap_ctx *ctx) {
    neap_layer *gru = add_gru(neap_root(ctx), "long", 0);
    neap_tensor sequence = neap_one_hot(draw_symbols(ctx, LONG), SYMBOLS, NEAP_F32), outputs[2];
    int64_t before = neap_live_bytes(ctx, NEAP_MEMORY_WORKING);
    run_gru(gru, sequence, outputs, 2);
    double bits = 8 * (double)(neap_live_bytes(ctx, NEAP_MEMORY_WORKING) - before);
    if (neap_backward(neap_sum(outputs[1])) == NEAP_OK && neap_synchronize(ctx) == NEAP_OK)
        printf("%d steps were reversed exactly, keeping %.2f bits for each element and step\n",
               LONG, bits / LONG / (2 * BATCH * HALF));
}

int main(void) {
    neap_ctx *ctx = neap_open(.seed = 1);
    neap_layer *net = neap_module(neap_root(ctx), "net");
    add_gru(net, "gru", 2);
    neap_linear(net, "out", 2 * (int64_t)HALF, SYMBOLS);
    neap_optim *adam = neap_adamw(net, .lr = 0.02);
    for (int step = 1; step <= STEPS && !neap_error(ctx); step++) {
        double value = neap_train_step(adam, loss, net);
        if (step == 1 || step % 50 == 0)
            printf("step %d: loss %.4f\n", step, value);
    }
    go_far(ctx);
    int status = neap_error(ctx) ? EXIT_FAILURE : EXIT_SUCCESS;
    if (status != EXIT_SUCCESS)
        (void)fprintf(stderr, "%s\n", neap_message(ctx));
    neap_close(ctx);
    return status;
}
