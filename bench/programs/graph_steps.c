/* Times the steps of a reversible graph network, and prints their mean as a line of JSON.
 * peers/reversible_steps.py has the same in PyTorch.
 *
 *     graph_steps [DEVICE [THREADS]] */
#include "program.h"

enum { NODES = 20000, EDGES = 100000, WIDTH = 32, LAYERS = 200, STEPS = 4 };

struct graph {
    neap_layer *net;
    neap_sparse_matrix edges;
    neap_tensor weights, features;
};

static void pass_messages(neap_layer *self, const neap_tensor *in, neap_tensor *out, void *user) {
    const struct graph *graph = user;
    out[0] = neap_sparse_matmul(graph->edges, graph->weights, in[0]);
}

static neap_tensor loss(void *user) {
    const struct graph *graph = user;
    return neap_mean(neap_square(neap_call(graph->net, graph->features)));
}

int main(int argc, char **argv) {
    static int32_t ends[2][EDGES];
    neap_ctx *ctx = open_as_asked(argc, argv);
    neap_to_array(
        neap_random_integers(ctx, NEAP_I32, NEAP_SHAPE(2, EDGES), 0, NODES, neap_make_key(1)),
        NEAP_I32, ends, 2 * (int64_t)EDGES);
    struct graph graph = {
        neap_reversible(neap_root(ctx), "net"),
        neap_make_sparse_matrix(ctx, NODES, NODES, ends[0], ends[1], EDGES),
        neap_full(ctx, NEAP_F32, NEAP_SHAPE(EDGES), 0.01),
        neap_random_normal(ctx, NEAP_F32, NEAP_SHAPE(NODES, WIDTH), neap_make_key(2))};
    for (int i = 0; i < LAYERS; i++) {
        neap_layer *coupling = neap_coupling(graph.net, NULL);
        for (int half = 0; half < 2; half++) {
            neap_layer *branch = neap_sequential(coupling, NULL);
            neap_layer_norm(branch, NULL, WIDTH);
            neap_activation(branch, NULL, neap_relu);
            neap_linear(branch, NULL, WIDTH, WIDTH);
            neap_callback(branch, NULL, pass_messages, .user = &graph);
        }
    }
    neap_optim *adam = neap_adamw(graph.net);
    double total = 0;
    for (int step = 0; step < STEPS; step++) {
        double start = now();
        neap_train_step(adam, loss, &graph);
        total += step > 0 ? now() - start : 0;
    }
    int status = neap_error(ctx) ? EXIT_FAILURE : EXIT_SUCCESS;
    if (status == EXIT_SUCCESS)
        printf("{\"step_ms\": %.3f}\n", 1e3 * total / (STEPS - 1));
    else
        (void)fprintf(stderr, "%s\n", neap_message(ctx));
    neap_close(ctx);
    return status;
}
