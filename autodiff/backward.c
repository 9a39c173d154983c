/* Runs the tape in reverse. Nodes run strictly from newest to oldest, which fixes the order in
 * which gradients add, and each is freed as soon as it has run. */
#include "autodiff/backward.h"

#include "autodiff/in_ops.h"
#include "autodiff/variable.h"
#include "neap/autodiff.h"
#include "tensor/call.h"
#include "tensor/compute.h"

/* Joins two skew heaps, each with its newest node on top. They need no memory but the links. */
static struct node *merge(struct node *a, struct node *b) {
    struct node *top = NULL, **link = &top;
    while (a && b) {
        struct node *newer = a->time > b->time ? a : b;
        b = newer == a ? b : a;
        a = newer->right;
        newer->right = newer->left;
        *link = newer;
        link = &newer->left;
    }
    *link = a ? a : b;
    return top;
}

bool require_unspent(const struct node *node) {
    return !node->is_spent ||
           fail_at(node->ctx, node->path, NEAP_ERROR_ARGUMENT,
                   "%s was freed by an earlier backward pass: compute it again, or detach it",
                   node->type->name);
}

/* For a query, a variable is a leaf like any other, and keeps its own gradient out of it. */
static bool gathers(const struct node *node) {
    return node && is_variable(node) && !tape_of(node->ctx)->query;
}

/* The place for an edge's gradient, with its node queued to run. NULL on failure. */
static struct port *reach(struct edge edge) {
    struct node *node = edge.node;
    struct tape *tape = tape_of(node->ctx);
    if (!require_unspent(node))
        return NULL;
    if (node->type->backward && !node->is_queued) {
        node->is_queued = true;
        node->origin.references++;
        node->left = node->right = NULL;
        tape->queue = merge(tape->queue, node);
    }
    return &node->outputs[edge.port];
}

static void replace_gradient(struct port *port, struct tensor *gradient) {
    if (!gradient)
        return;
    tensor_release(port->gradient);
    port->gradient = tensor_adopt(gradient);
}

static bool can_add_in_place(const struct port *port) {
    return port->adds_in_place || tensor_is_exclusive(port->gradient);
}

bool has_gradient_waiting(const struct node *node, int input) {
    return wants(node, input) && !is_variable(node->inputs[input].node) &&
           input_port(node, input)->gradient;
}

bool starts_gradient(const struct node *node, int input) {
    return wants(node, input) && !gathers(node->inputs[input].node) &&
           !input_port(node, input)->gradient;
}

struct tensor *accumulator(struct node *node, int input) {
    if (!wants(node, input) || !is_healthy(node->ctx))
        return NULL;
    struct edge edge = node->inputs[input];
    if (gathers(edge.node))
        return variable_accumulator(edge.node);
    struct port *port = reach(edge);
    if (!port)
        return NULL;
    if (!port->gradient)
        replace_gradient(port, tensor_full(node->ctx, port->dtype, port->shape, 0));
    else if (!can_add_in_place(port))
        replace_gradient(port, tensor_copy(port->gradient));
    return is_healthy(node->ctx) ? port->gradient : NULL;
}

struct tensor *claim_blank(struct node *node, int input) {
    struct node *source = wants(node, input) ? node->inputs[input].node : NULL;
    return gathers(source) ? variable_claim_blank(source) : NULL;
}

struct tensor *accumulator_or_blank(struct node *node, int input, bool *is_blank) {
    struct tensor *blank = claim_blank(node, input);
    *is_blank = blank != NULL;
    return blank ? blank : accumulator(node, input);
}

void give(struct node *node, int input, const struct tensor *gradient) {
    if (!gradient || !wants(node, input) || !is_healthy(node->ctx))
        return;
    struct edge edge = node->inputs[input];
    struct port *port = gathers(edge.node) ? NULL : reach(edge);
    if (port && records_derivatives(node->ctx)) {
        replace_gradient(port, add_in_ops(port->gradient, gradient, port->shape));
        return;
    }
    struct tensor *share = tensor_sum_to(gradient, input_port(node, input)->shape);
    if (port && !port->gradient) {
        replace_gradient(port, is_narrow(share) && !port->is_narrow ? tensor_copy(share) : share);
        return;
    }
    if (port && !can_add_in_place(port))
        replace_gradient(port, tensor_combine(POINTWISE_add, port->gradient, share));
    else
        tensor_add_into(accumulator(node, input), share);
    tensor_release(share);
}

static bool check_saved(const struct node *node) {
    for (int slot = 0; slot < node->type->saved_count; slot++) {
        const struct saved *kept = &node->saved[slot];
        if (kept->tensor && kept->tensor->buffer->version != kept->version)
            return fail_op(node->ctx, NEAP_ERROR_ARGUMENT,
                           "needs a tensor %s for its gradient, but that was overwritten after the "
                           "forward pass",
                           SHAPE_TEXT(kept->tensor->shape));
    }
    return true;
}

static void check_given_for_nan(const struct node *node) {
    for (int i = 0; node->ctx->settings.detect_nan && i < node->input_count; i++)
        if (wants(node, i))
            tensor_check_nan(gathers(node->inputs[i].node) ? variable_gradient(node->inputs[i].node)
                                                           : input_port(node, i)->gradient,
                             true);
}

static void run_node(struct node *node) {
    neap_ctx *ctx = node->ctx;
    struct frame frame;
    frame_enter(ctx, &frame, ctx->frame);
    frame.path = node->path;
    frame.op = node->type->name;
    frame.precision = node->precision;
    pager_begin_op(&ctx->pager);
    int scope = scope_open(ctx, false);
    const struct query *query = own_query(ctx);
    bool needs_ops = query && (query->records || (query->keeps && node->type->runs_once));
    node->is_running = true;
    if (is_healthy(ctx) && check_saved(node))
        (needs_ops ? run_in_ops : node->type->backward)(node);
    check_given_for_nan(node);
    node->is_running = false;
    scope_close(ctx, scope);
    frame_leave(ctx);
}

/* Readies a node that stays for another pass. */
static void reset_node(struct node *node) {
    for (int port = 0; port < node->output_count; port++)
        drop_output_gradient(node, port);
    node->is_queued = false;
}

struct node *backward_root(neap_ctx *ctx, const struct tensor *const *outputs, int count) {
    static const struct node_type root_type = {.name = "backward"};
    return node_new(ctx, &root_type, outputs, count, 0);
}

void backward_add_listener(neap_ctx *ctx, struct backward_listener *listener) {
    listener->next = tape_of(ctx)->listeners;
    tape_of(ctx)->listeners = listener;
}

void backward_remove_listener(neap_ctx *ctx, const struct backward_listener *listener) {
    struct backward_listener **link = &tape_of(ctx)->listeners;
    while (*link && *link != listener)
        link = &(*link)->next;
    if (*link)
        *link = listener->next;
}

static bool is_outermost(const struct tape *tape) {
    return tape->backward_depth == 1 && !tape->query;
}

void backward_reached(neap_ctx *ctx, uint64_t time) {
    const struct tape *tape = tape_of(ctx);
    for (struct backward_listener *each = tape->listeners;
         each && is_outermost(tape) && is_healthy(ctx); each = each->next)
        each->reached(each, time);
}

void backward_approaching(neap_ctx *ctx, uint64_t time) {
    const struct tape *tape = tape_of(ctx);
    for (struct backward_listener *each = tape->listeners; each && is_outermost(tape);
         each = each->next)
        if (each->approaching)
            each->approaching(each, time);
}

void backward_run(struct node *root, const struct tensor *const *gradients) {
    neap_ctx *ctx = root->ctx;
    struct node *outer_queue = tape_of(ctx)->queue;
    tape_of(ctx)->queue = NULL;
    tape_of(ctx)->backward_depth++;

    int scope = scope_open(ctx, own_query(ctx) && own_query(ctx)->records);
    root->is_running = true;
    for (int i = 0; i < root->input_count; i++)
        give(root, i, gradients[i]);
    root->is_running = false;
    scope_close(ctx, scope);

    /* After an error this still runs, to free the gradients that are waiting. */
    while (tape_of(ctx)->queue) {
        struct node *node = tape_of(ctx)->queue;
        backward_reached(ctx, node->time);
        tape_of(ctx)->queue = merge(node->left, node->right);
        bool runs = query_arrives_at(node);
        if (runs)
            run_node(node);
        (runs && !keeps_tape(ctx) ? node_spend : reset_node)(node);
        node_release(node);
    }
    tape_of(ctx)->backward_depth--;
    tape_of(ctx)->queue = outer_queue;
}

bool require_differentiable(const struct tensor *output) {
    neap_ctx *ctx = output->ctx;
    if (output->is_from_gradient)
        return fail_op(ctx, NEAP_ERROR_ARGUMENT,
                       "got a tensor that was computed from neap_grad, or from neap_gradients "
                       "without .record, and so has no gradient of its own: if it is meant as a "
                       "constant, pass it through neap_detach");
    if (!needs_gradient(output))
        return fail_op(ctx, NEAP_ERROR_ARGUMENT,
                       "got a tensor that depends on no trainable variable: it is detached, was "
                       "made without gradients, or everything is frozen");
    /* Checked ahead, so that a repeated call leaves the first one's gradients in place. */
    return require_unspent(node_of(output));
}

static bool check_output(const struct tensor *output) {
    if (tape_of(output->ctx)->region != 0)
        return fail_op(output->ctx, NEAP_ERROR_ARGUMENT,
                       "cannot run inside a block, which may be replayed");
    return require_differentiable(output);
}

/* A device that queues its work reports a fault only later. */
static void distrust_gradients(neap_ctx *ctx, void *data) {
    ctx->sync.on_fault = ctx->device->queued ? discard_gradients : NULL;
}

static void backward_from(const struct tensor *output, const struct tensor *gradient) {
    neap_ctx *ctx = output->ctx;
    struct node *root = gradient && check_output(output) ? backward_root(ctx, &output, 1) : NULL;
    if (!root)
        return;
    backward_run(root, &gradient);
    /* Only now, since a recomputed callback that reads a value synchronises, which clears this. */
    run_effect(ctx, (struct effect){.run = distrust_gradients});
    node_release(root);
    if (!is_healthy(ctx))
        discard_gradients(ctx); /* some gradients have arrived and others have not */
}

neap_status neap_backward(neap_tensor loss) {
    struct call call = {.op = "backward"};
    const struct tensor *output = call_operand(&call, loss);
    if (call_begin(&call) && require_float(output)) {
        if (output->count == 1)
            backward_from(output, tensor_fill(tensor_like(output), 1));
        else
            fail_op(call.ctx, NEAP_ERROR_SHAPE, "wants a loss of one element, got %s",
                    SHAPE_TEXT(output->shape));
    }
    return call_end_status(&call);
}

neap_status neap_backward_from(neap_tensor output, neap_tensor gradient) {
    struct call call = {.op = "backward"};
    const struct tensor *y = call_operand(&call, output), *dy = call_operand(&call, gradient);
    if (call_begin(&call) && require_float(y) && require_same_dtype(y, dy) &&
        require_shape(dy, y->shape, "a gradient")) {
        /* Memory that has been written to may be a variable's gradient, which this pass adds to. */
        dy = dy->buffer->version > 0 ? tensor_copy(dy) : dy;
        if (dy)
            backward_from(y, dy);
    }
    return call_end_status(&call);
}
