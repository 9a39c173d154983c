/* A reversible layer of our own, on three streams that a select rotates. The program checks the
 * layer, and then trains a stack of them to fit a curve. */
#include <neap.h>

enum { WIDTH = 8, BLOCKS = 6, BATCH = 64, STEPS = 300 };
enum { A, B, C, STREAMS };

/* tanh(gate(b)) * value(c). Layers and most ops read a stream as floats. */
static neap_tensor gated(neap_layer *self, const neap_tensor *streams) {
    neap_tensor gate = neap_tanh(neap_call(neap_child(self, "gate"), streams[B]));
    return neap_mul(gate, neap_call(neap_child(self, "value"), streams[C]));
}

/* A stream plus or minus a tensor is exact, so the obvious inverse gives the same bits back. */
static void forward(neap_layer *self, const neap_tensor *inputs, neap_tensor *outputs, void *user) {
    (void)user;
    outputs[A] = neap_add(inputs[A], gated(self, inputs));
    outputs[B] = inputs[B];
    outputs[C] = inputs[C];
}

static void inverse(neap_layer *self, const neap_tensor *outputs, neap_tensor *inputs, void *user) {
    (void)user;
    inputs[A] = neap_sub(outputs[A], gated(self, outputs));
    inputs[B] = outputs[B];
    inputs[C] = outputs[C];
}

static neap_layer *build_network(neap_ctx *ctx) {
    neap_layer *net = neap_sequential(neap_root(ctx), "net");
    neap_linear(net, "in", 1, WIDTH);
    neap_layer *body = neap_reversible(net, "body"); /* x -> (x, x, x) -> children -> mean */
    for (int i = 0; i < BLOCKS; i++) {
        neap_layer *block = neap_reversible_callback(body, NULL, forward, inverse,
                                                     .inputs = STREAMS, .outputs = STREAMS);
        neap_linear(block, "gate", WIDTH, WIDTH);
        neap_linear(block, "value", WIDTH, WIDTH);
        neap_select(body, NULL, STREAMS, (const int[]){B, C, A}, STREAMS);
    }
    neap_linear(net, "out", WIDTH, 1);
    return net;
}

static bool check_layer(neap_ctx *ctx, neap_layer *layer) {
    neap_tensor x[STREAMS];
    for (int i = 0; i < STREAMS; i++)
        x[i] = neap_random_normal(ctx, NEAP_F32, NEAP_SHAPE(2, WIDTH), neap_make_key((uint64_t)i));
    neap_check_report report = {.size = sizeof report};
    neap_verdict reversal = neap_check_reversible(ctx, layer, x, STREAMS, .report = &report);
    printf("reversal: %s\n", report.text);
    neap_verdict gradients = neap_check_gradients(ctx, layer, x, STREAMS, .report = &report);
    printf("gradients: %s\n", report.text);
    return reversal == NEAP_CHECK_PASSED && gradients == NEAP_CHECK_PASSED;
}

/* The squared error against sin(2x), on new points every step. */
static neap_tensor loss(void *net) {
    neap_ctx *ctx = neap_layer_context(net);
    neap_tensor x = neap_random_normal(ctx, NEAP_F32, NEAP_SHAPE(BATCH, 1), neap_call_key(ctx));
    return neap_squared_error(neap_call(net, x), neap_sin(neap_mul_scalar(x, 2)));
}

int main(void) {
    neap_ctx *ctx = neap_open(.seed = 1);
    neap_layer *net = build_network(ctx);
    bool passed = check_layer(ctx, neap_child(net, "body.0"));

    neap_optim *adam = neap_adam(net, .lr = 1e-2, .cosine_steps = STEPS, .clip_norm = 1);
    for (int step = 1; step <= STEPS && passed && !neap_error(ctx); step++) {
        double value = neap_train_step(adam, loss, net);
        if (step == 1 || step % 50 == 0)
            printf("step %d: loss %.4f\n", step, value);
    }

    if (neap_error(ctx))
        (void)fprintf(stderr, "%s\n", neap_message(ctx));
    int failed = !passed || neap_error(ctx);
    neap_close(ctx);
    return failed;
}
