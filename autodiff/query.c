/* neap_gradients. */
#include "autodiff/query.h"

#include "autodiff/backward.h"
#include "autodiff/variable.h"
#include "neap/autodiff.h"
#include "runtime/options.h"
#include "tensor/call.h"
#include "tensor/storage/narrow.h"
#include "tensor/view.h"

#include <stdlib.h>

DEFINE_OPTIONS(gradients, NEAP_GRADIENTS_OPTIONS)

struct query_target {
    struct tensor *tensor; /* with its origin */
    struct tensor *gradient;
    struct port before; /* which a pass further out may be using */
};

void query_begin(neap_ctx *ctx, struct query *query) {
    struct tape *tape = tape_of(ctx);
    query->outer = tape->query;
    query->time = tape->last_query = ++ctx->clock;
    query->depth = tape->backward_depth + 1;
    tape->query = query;
}

void query_end(neap_ctx *ctx, const struct query *query) {
    tape_of(ctx)->query = query->outer;
}

/* A node that was never searched is part of a sub-tape, which the search does not see. */
static bool seeks(const struct query *query, struct edge edge) {
    const struct node *node = edge.node;
    return node->outputs[edge.port].query == query ||
           (!is_variable(node) && (node->searched_by != query->time || node->leads_on));
}

bool is_sought(struct edge edge) {
    const struct query *query = tape_of(edge.node->ctx)->query;
    return !query || seeks(query, edge);
}

/* Returns whether the node's inputs are to be searched too. */
static bool discover(const struct query *query, struct node *node) {
    if (!node || node->searched_by == query->time || is_variable(node))
        return false;
    bool is_in_reach = node->time > query->oldest;
    node->searched_by = query->time;
    /* Nobody knows any more where a spent node led, and going there gives the error. */
    node->leads_on = is_in_reach &&
                     (node->is_spent || (node->type->reaches_variables && query->seeks_variables));
    return is_in_reach && !node->is_spent;
}

/* Depth first, on a stack of its own, since a chain of ops may be very long. */
void query_search(const struct query *query, struct node *root) {
    struct visit {
        struct node *node;
        int input;
    } *stack = NULL, visit = {root, 0};
    size_t depth = 0, room = 0;
    while (visit.input < visit.node->input_count || depth > 0) {
        if (visit.input == visit.node->input_count) {
            visit = stack[--depth];
            continue;
        }
        struct edge edge = visit.node->inputs[visit.input];
        if (!discover(query, edge.node)) {
            visit.node->leads_on |= edge.node && seeks(query, edge);
            visit.input++;
            continue;
        }
        struct visit *grown =
            depth < room ? stack : host_grow(root->ctx, stack, room++, sizeof *stack);
        if (!grown)
            break;
        stack = grown;
        stack[depth++] = visit;
        visit = (struct visit){edge.node, 0};
    }
    free(stack);
}

static struct port *port_of(const struct query_target *target) {
    return &node_of(target->tensor)->outputs[target->tensor->port];
}

static void take_gradient(struct query_target *target) {
    if (!target->gradient)
        target->gradient = tensor_adopt(tensor_alias(port_of(target)->gradient));
}

bool query_arrives_at(const struct node *node) {
    const struct query *query = own_query(node->ctx);
    bool has_target = false;
    for (int port = 0; query && port < node->output_count; port++)
        has_target |= node->outputs[port].query == query;
    for (int i = 0; has_target && i < query->target_count; i++)
        if (node_of(query->targets[i].tensor) == node)
            take_gradient(&query->targets[i]);
    return !has_target || node->leads_on;
}

static void claim_ports(struct query *query) {
    query->oldest = UINT64_MAX;
    for (int i = 0; i < query->target_count; i++) {
        struct query_target *target = &query->targets[i];
        const struct node *node = node_of(target->tensor);
        struct port *port = port_of(target);
        target->before = *port;
        port->query = query;
        port->gradient = NULL;
        port->adds_in_place = false;
        query->oldest = node->time < query->oldest ? node->time : query->oldest;
        query->seeks_variables |= is_variable(node);
    }
}

/* A leaf's gradient is still in its port. From last to first, since a target may be named twice. */
static void return_ports(struct query *query) {
    for (int i = 0; i < query->target_count; i++)
        take_gradient(&query->targets[i]);
    for (int i = query->target_count - 1; i >= 0; i--) {
        tensor_release(port_of(&query->targets[i])->gradient);
        *port_of(&query->targets[i]) = query->targets[i].before;
    }
}

static void give_nothing(struct node *node) {
}

/* Lets a derivative that is constant be differentiated, to zeros. */
static const struct node_type constant_type = {
    .name = "a constant gradient", .backward = give_nothing, .in_ops = give_nothing};

static struct tensor *answer_for(const struct query *query, struct query_target *target) {
    const struct tensor *x = target->tensor;
    struct tensor *gradient = target->gradient ? tensor_alias(read_if_narrow(target->gradient))
                                               : tensor_full(x->ctx, x->dtype, x->shape, 0);
    tensor_release(target->gradient);
    if (query->records && gradient && !gradient->origin)
        RECORD(&constant_type, gradient, x);
    return gradient;
}

struct request {
    struct call call;
    struct query query;
    const struct tensor **outputs, **seeds;
    int output_count;
    struct tensor **answers;
};

static void run_query(struct request *request) {
    neap_ctx *ctx = request->call.ctx;
    struct query *query = &request->query;
    struct node *root = backward_root(ctx, request->outputs, request->output_count);
    if (!root)
        return;
    int scope = scope_open(ctx, query->records);
    query_begin(ctx, query);
    claim_ports(query);
    query_search(query, root);
    backward_run(root, request->seeds);
    return_ports(query);
    query_end(ctx, query);
    node_release(root);
    for (int i = 0; i < query->target_count; i++)
        request->answers[i] = answer_for(query, &query->targets[i]);
    scope_return(ctx, scope, request->answers, query->target_count);
}

static void read_output(struct request *request, int i, neap_tensor output, neap_tensor seed) {
    const struct tensor *y = call_operand(&request->call, output);
    const struct tensor *dy = call_optional(&request->call, seed);
    if (!y || !require_float(y) || !require_differentiable(y) || !require_same_dtype(y, dy) ||
        (dy && !require_shape(dy, y->shape, "a gradient")))
        return;
    request->outputs[i] = y;
    request->seeds[i] =
        dy ? dy : tensor_broadcast(tensor_full(y->ctx, y->dtype, NEAP_SCALAR, 1), y->shape);
}

static void read_target(struct request *request, int i, neap_tensor input) {
    neap_ctx *ctx = request->call.ctx;
    struct tensor *x = tensor_alias(call_sparse_operand(&request->call, input));
    if (x && !needs_gradient(x))
        fail_op(ctx, NEAP_ERROR_ARGUMENT,
                "got input %d, through which no gradient flows: make it with neap_variable, "
                "before the outputs are computed from it",
                i);
    else if (x && !is_variable(node_of(x)) && node_of(x)->region != tape_of(ctx)->region)
        fail_op(ctx, NEAP_ERROR_ARGUMENT, "got input %d from the other side of a block's edge", i);
    else if (x && require_unspent(node_of(x)))
        request->query.targets[i].tensor = x;
}

static bool read_request(struct request *request, const neap_tensor *outputs,
                         const neap_tensor *inputs, const neap_gradients_options *options) {
    neap_ctx *ctx = request->call.ctx;
    struct query *query = &request->query;
    size_t output_count = (size_t)request->output_count, input_count = (size_t)query->target_count;
    query->records = options->record;
    query->keeps = options->record || options->keep_tape;
    request->outputs = host_allocate(ctx, output_count, 2 * sizeof(struct tensor *));
    request->answers = host_allocate(ctx, input_count, sizeof(struct tensor *));
    query->targets = host_allocate(ctx, input_count, sizeof *query->targets);
    if (!is_healthy(ctx))
        return false;
    request->seeds = request->outputs + output_count;
    for (int i = 0; i < request->output_count; i++)
        read_output(request, i, outputs[i],
                    options->output_gradients ? options->output_gradients[i] : NEAP_NONE);
    for (int i = 0; i < query->target_count; i++)
        read_target(request, i, inputs[i]);
    if (request->call.lacks_operand)
        fail_op(ctx, NEAP_ERROR_HANDLE, "got NEAP_NONE where it needs a tensor");
    return is_healthy(ctx);
}

neap_status neap_gradients_with(const neap_tensor *outputs, int output_count,
                                const neap_tensor *inputs, int input_count, neap_tensor *gradients,
                                const neap_gradients_options *given) {
    output_count = outputs && output_count > 0 ? output_count : 0;
    input_count = inputs && gradients && input_count > 0 ? input_count : 0;
    struct request request = {.call = {.op = "gradients"},
                              .query.target_count = input_count,
                              .output_count = output_count};
    struct call *call = &request.call;
    call_sparse_operand(call, output_count > 0 ? outputs[0] : NEAP_NONE);
    call_sparse_operand(call, input_count > 0 ? inputs[0] : NEAP_NONE);
    neap_gradients_options options;
    if (call_begin(call) && read_gradients_options(call->ctx, given, &options) &&
        read_request(&request, outputs, inputs, &options))
        run_query(&request);
    call->reads_gradient |= !request.query.records;
    neap_status status = call_end_many(call, request.answers, input_count, gradients);
    free(request.outputs);
    free(request.answers);
    free(request.query.targets);
    return status;
}

neap_tensor neap_gradient_with(neap_tensor output, neap_tensor input,
                               const neap_gradients_options *options) {
    neap_tensor gradient;
    neap_gradients_with(&output, 1, &input, 1, &gradient, options);
    return gradient;
}
