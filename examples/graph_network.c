/* Trains a reversible graph network of 1,000 layers to tell which community each node of a random
 * graph is in. A node's own features say little, so it must listen to its neighbours.
 *
 *     graph_network [STEPS] */
#include <neap.h>

#include <stdlib.h>

enum { NODES = 600, DEGREE = 8, EDGES = NODES * DEGREE, COMMUNITIES = 3 };
enum { LAYERS = 1000, WIDTH = 16, LABELLED = NODES / 2 };

struct graph {
    neap_layer *net;
    neap_sparse_matrix edges;
    neap_tensor weights, features, communities;
};

/* Three edges in four come from the node's own community. */
static void draw_graph(neap_ctx *ctx, struct graph *graph) {
    static int32_t targets[EDGES], sources[EDGES], communities[NODES];
    neap_to_array(
        neap_random_integers(ctx, NEAP_I32, NEAP_SHAPE(EDGES), 0, NODES, neap_make_key(1)),
        NEAP_I32, sources, EDGES);
    for (int i = 0; i < EDGES; i++) {
        targets[i] = i / DEGREE;
        communities[targets[i]] = targets[i] % COMMUNITIES;
        if (i % 4 != 0)
            sources[i] += communities[targets[i]] - sources[i] % COMMUNITIES;
    }
    graph->edges = neap_make_sparse_matrix(ctx, NODES, NODES, targets, sources, EDGES);
    graph->weights = neap_full(ctx, NEAP_F32, NEAP_SHAPE(EDGES), 1.0 / DEGREE);
    graph->communities = neap_from_array(ctx, NEAP_I32, NEAP_SHAPE(NODES), communities);
    graph->features = neap_add(
        neap_one_hot(graph->communities, COMMUNITIES, NEAP_F32),
        neap_random_normal(ctx, NEAP_F32, NEAP_SHAPE(NODES, COMMUNITIES), neap_make_key(2)));
}

/* The mean over each node's neighbours, scaled so that all the layers together take a few hops. */
static void listen(neap_layer *self, const neap_tensor *in, neap_tensor *out, void *user) {
    const struct graph *graph = user;
    (void)self;
    out[0] = neap_mul_scalar(neap_sparse_matmul(graph->edges, graph->weights, in[0]), 4.0 / LAYERS);
}

static void build(neap_ctx *ctx, struct graph *graph) {
    graph->net = neap_sequential(neap_root(ctx), "net");
    neap_linear(graph->net, "in", COMMUNITIES, WIDTH);
    neap_layer *body = neap_reversible(graph->net, "body");
    for (int i = 0; i < LAYERS; i++) {
        neap_layer *coupling = neap_coupling(body, NULL);
        for (int half = 0; half < 2; half++) {
            neap_layer *branch = neap_sequential(coupling, NULL);
            neap_activation(branch, NULL, neap_tanh);
            neap_linear(branch, NULL, WIDTH, WIDTH);
            neap_callback(branch, NULL, listen, .user = graph);
        }
    }
    neap_linear(graph->net, "out", WIDTH, COMMUNITIES);
}

static neap_tensor loss(void *user) {
    const struct graph *graph = user;
    return neap_cross_entropy(neap_slice(neap_call(graph->net, graph->features), 0, 0, LABELLED),
                              neap_slice(graph->communities, 0, 0, LABELLED));
}

int main(int argc, char **argv) {
    long steps = argc > 1 ? strtol(argv[1], NULL, 10) : 30;
    neap_ctx *ctx = neap_open(.seed = 1);
    struct graph graph;
    draw_graph(ctx, &graph);
    build(ctx, &graph);
    neap_optim *adam = neap_adamw(graph.net, .lr = 0.03);
    for (long step = 1; step <= steps && !neap_error(ctx); step++)
        printf("step %ld: loss %.4f\n", step, neap_train_step(adam, loss, &graph));

    neap_scope scope = neap_no_grad(ctx);
    neap_score score =
        neap_score_classes(neap_slice(neap_call(graph.net, graph.features), 0, LABELLED, NODES),
                           neap_slice(graph.communities, 0, LABELLED, NODES));
    neap_scope_close(scope);
    int status = neap_error(ctx) ? EXIT_FAILURE : EXIT_SUCCESS;
    if (status == EXIT_SUCCESS)
        printf("accuracy on the other nodes %.2f, in %.2f MiB of working memory\n",
               (double)score.correct / (double)score.count,
               (double)neap_peak_bytes(ctx, NEAP_MEMORY_WORKING) / (1 << 20));
    else
        (void)fprintf(stderr, "%s\n", neap_message(ctx));
    neap_close(ctx);
    return status;
}
