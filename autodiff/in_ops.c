/* What recorded derivatives share. */
#include "autodiff/in_ops.h"

#include "tensor/compute.h"
#include "tensor/storage/narrow.h"
#include "tensor/view.h"

void give_handle(struct node *node, int input, neap_tensor gradient) {
    if (!is_healthy(node->ctx) || !wants(node, input) || neap_is_none(gradient))
        return;
    neap_shape shape = input_port(node, input)->shape;
    const struct tensor *g = resolve(gradient, node->type->name);
    if (g && g->count == shape_count(shape) && !shape_equal(g->shape, shape))
        g = resolve(neap_reshape(gradient, shape), node->type->name);
    give(node, input, g);
}

void pass_gradient_on(struct node *node) {
    give_handle(node, 0, gradient_handle(node, 0));
}

static const struct node_type restated_type = {
    .name = "a saved tensor", .backward = pass_gradient_on, .in_ops = pass_gradient_on};

static neap_tensor on_edge(struct edge edge, const struct tensor *value) {
    if (!edge.node || !is_recording(edge.node->ctx))
        return handle_of(tensor_view(value));
    const struct port *port = &edge.node->outputs[edge.port];
    struct tensor *x =
        value ? tensor_view(value)
              : tensor_broadcast(tensor_full(edge.node->ctx, port->dtype, NEAP_SCALAR, 0),
                                 port->shape);
    tensor_share_origin(x, &(struct tensor){.origin = &edge.node->origin, .port = edge.port});
    if (!x || shape_equal(x->shape, port->shape))
        return handle_of(x);
    struct tensor *restated = tensor_view(x);
    RECORD(&restated_type, restated, x);
    return handle_of(restated);
}

neap_tensor as_input(const struct node *node, int input, const struct tensor *value) {
    return on_edge(node->inputs[input], value);
}

neap_tensor as_output(struct node *node, int port, const struct tensor *value) {
    return on_edge((struct edge){node, port}, value);
}

void splice(struct node *node, int port, neap_tensor plain) {
    const struct tensor *gradient = output_gradient(node, port);
    const struct tensor *y = gradient && is_healthy(node->ctx) && !neap_is_none(plain)
                                 ? resolve(plain, node->type->name)
                                 : NULL;
    struct node *root = needs_gradient(y) ? backward_root(node->ctx, &y, 1) : NULL;
    if (!root)
        return;
    if (own_query(node->ctx))
        query_search(own_query(node->ctx), root);
    root->is_running = true;
    give_handle(root, 0, handle_of(gradient));
    node_release(root);
}

static void spread(struct node *node) {
    if (wants(node, 0))
        give_handle(node, 0, neap_broadcast(gradient_handle(node, 0), input_port(node, 0)->shape));
}

static const struct node_type summed_type = {
    .name = "the gradient of a broadcast", .backward = spread, .in_ops = spread};

struct tensor *add_in_ops(const struct tensor *sum, const struct tensor *term, neap_shape shape) {
    struct tensor *share = NULL;
    if (shape_equal(term->shape, shape)) {
        share = tensor_alias(term);
    } else {
        share = tensor_sum_to(term, shape);
        RECORD(&summed_type, share, term);
    }
    return sum && share ? resolve(neap_add(handle_of(sum), handle_of(share)), "add") : share;
}

/* A linear op's derivative, on a copy of its node that leads to a leaf of its own. */
static struct tensor *transpose_of(const struct node *op, const struct tensor *x) {
    static const struct node_type leaf_type = {.name = "a transpose"};
    const struct port *input = input_port(op, 0);
    struct port in = {.dtype = input->dtype, .shape = input->shape}, out = op->outputs[0];
    struct node leaf = {.ctx = op->ctx, .type = &leaf_type, .outputs = &in}, copy = *op;
    out.gradient = tensor_view(x);
    copy.inputs = &(struct edge){&leaf, 0};
    copy.outputs = &out;
    copy.is_running = false;
    if (out.gradient)
        op->type->backward(&copy);
    struct tensor *result = tensor_view(in.gradient);
    tensor_release(in.gradient);
    return result;
}

struct linear_map {
    struct node *op;
    bool is_transposed;
};

static void give_mapped(struct node *node, struct linear_map map);

static void map_backward(struct node *node) {
    const struct linear_map *map = node->data;
    give_mapped(node, (struct linear_map){map->op, !map->is_transposed});
}

static void map_release(struct node *node) {
    node_release(((struct linear_map *)node->data)->op);
}

static const struct node_type map_type = {.name = "the gradient of a linear op",
                                          .data_bytes = sizeof(struct linear_map),
                                          .backward = map_backward,
                                          .release = map_release,
                                          .in_ops = map_backward};

static void give_mapped(struct node *node, struct linear_map map) {
    const struct tensor *g = read_if_narrow(output_gradient(node, 0));
    if (!g || !wants(node, 0) || !require_unspent(map.op))
        return;
    int scope = scope_open(node->ctx, false);
    struct tensor *mapped =
        map.is_transposed ? transpose_of(map.op, g) : map.op->type->tangent(map.op, g);
    scope_return(node->ctx, scope, &mapped, 1);
    struct node *recorded = RECORD(&map_type, mapped, g);
    save_data(recorded, &map);
    map.op->origin.references += recorded != NULL;
    give(node, 0, mapped);
}

void run_in_ops(struct node *node) {
    struct tape *tape = tape_of(node->ctx);
    uint64_t region = tape->region;
    tape->region = node->region;
    int scope = scope_open(node->ctx, true);
    if (node->type->tangent)
        give_mapped(node, (struct linear_map){node, true});
    else if (node->type->in_ops)
        node->type->in_ops(node);
    else
        fail_op(node->ctx, NEAP_ERROR_ARGUMENT, "has no second derivative");
    scope_close(node->ctx, scope);
    tape->region = region;
}
