/* Makes and frees the tape's nodes. */
#include "autodiff/node.h"

#include "autodiff/query.h"
#include "autodiff/variable.h"
#include "neap/autodiff.h"
#include "tensor/call.h"

#include <stdlib.h>

bool needs_gradient(const struct tensor *x) {
    const struct node *node = node_of(x);
    return node && (!is_variable(node) || variable_collects(node));
}

bool any_needs_gradient(const struct tensor *const *tensors, int count) {
    for (int i = 0; i < count; i++)
        if (needs_gradient(tensors[i]))
            return true;
    return false;
}

bool will_record(const neap_ctx *ctx, const struct tensor *const *inputs, int count) {
    return any_needs_gradient(inputs, count) && is_healthy(ctx) && is_recording(ctx);
}

void node_release(struct node *node) {
    if (node)
        origin_release(&node->origin);
}

void node_spend(struct node *node) {
    if (node->is_spent)
        return;
    node->is_spent = true;
    if (node->type->release)
        node->type->release(node);
    for (int i = 0; i < node->type->saved_count; i++)
        tensor_release(node->saved[i].tensor);
    for (int i = 0; i < node->output_count; i++) {
        tensor_release(node->outputs[i].gradient);
        node->outputs[i].gradient = NULL;
    }
    for (int i = 0; i < node->input_count; i++)
        node_release(node->inputs[i].node);
}

/* Freeing a node frees its inputs' nodes. A list stands in for the recursion, which a long chain of
 * ops would run out of stack for. */
static void destroy(struct origin *origin) {
    struct node *node = CONTAINER_OF(origin, struct node, origin);
    struct tape *tape = tape_of(node->ctx);
    node->left = tape->dying;
    tape->dying = node;
    if (tape->destroying)
        return;
    tape->destroying = true;
    while (tape->dying) {
        node = tape->dying;
        tape->dying = node->left;
        node_spend(node);
        free(node);
    }
    tape->destroying = false;
}

/* On recomputation, a gradient that bypassed a block's ports would be lost or counted twice. */
static bool check_region(neap_ctx *ctx, const struct tensor *x) {
    const struct node *node = node_of(x);
    if (!node || is_variable(node) || node->region == tape_of(ctx)->region)
        return true;
    return fail_op(ctx, NEAP_ERROR_ARGUMENT,
                   "got a tensor that carries a gradient across the edge of a block: pass it in as "
                   "a side input, or detach it");
}

struct node *node_new(neap_ctx *ctx, const struct node_type *type,
                      const struct tensor *const *inputs, int input_count, int output_count) {
    for (int i = 0; i < input_count; i++) {
        note_read(inputs[i]);
        if (!check_region(ctx, inputs[i]))
            return NULL;
    }
    size_t bytes = sizeof(struct node) + (size_t)input_count * sizeof(struct edge) +
                   (size_t)output_count * sizeof(struct port) +
                   (size_t)type->saved_count * sizeof(struct saved) + type->data_bytes;
    struct node *node = is_healthy(ctx) ? host_allocate(ctx, 1, bytes) : NULL;
    if (!node)
        return NULL;
    node->origin = (struct origin){.references = 1, .destroy = destroy};
    node->ctx = ctx;
    node->type = type;
    node->path = ctx->frame->path;
    node->precision = ctx->frame->precision;
    node->time = ++ctx->clock;
    node->region = tape_of(ctx)->region;
    node->input_count = input_count;
    node->output_count = output_count;
    node->inputs = (struct edge *)(node + 1);
    node->outputs = (struct port *)(node->inputs + input_count);
    node->saved = (struct saved *)(node->outputs + output_count);
    node->data = node->saved + type->saved_count;
    for (int i = 0; i < input_count; i++) {
        if (needs_gradient(inputs[i])) {
            node->inputs[i] = (struct edge){node_of(inputs[i]), inputs[i]->port};
            inputs[i]->origin->references++;
        }
    }
    return node;
}

void node_attach(struct node *node, int port, struct tensor *output) {
    node->outputs[port] = (struct port){
        .dtype = output->dtype, .shape = output->shape, .is_narrow = is_narrow(output)};
    node->origin.references++;
    output->origin = &node->origin;
    output->port = port;
}

struct node *record(const struct node_type *type, const struct tensor *const *inputs,
                    int input_count, struct tensor *const *outputs, int output_count) {
    neap_ctx *ctx = outputs[0] ? outputs[0]->ctx : NULL;
    if (!will_record(ctx, inputs, input_count))
        return NULL;
    struct node *node = node_new(ctx, type, inputs, input_count, output_count);
    if (!node)
        return NULL;
    for (int port = 0; port < output_count; port++)
        node_attach(node, port, outputs[port]);
    node->origin.references--; /* the outputs keep it alive */
    return node;
}

void save(struct node *node, int slot, const struct tensor *x) {
    if (node && x)
        node->saved[slot] = (struct saved){tensor_hold(x), x->buffer->version};
}

void save_data(struct node *node, const void *data) {
    if (node)
        memcpy(node->data, data, node->type->data_bytes);
}

bool wants(const struct node *node, int input) {
    const struct node *source = node ? node->inputs[input].node : NULL;
    return source && (!is_variable(source) || variable_collects(source)) &&
           (!node->is_running || is_sought(node->inputs[input]));
}

bool neap_needs_grad(neap_tensor x) {
    return needs_gradient(resolve(x, "needs_grad"));
}

neap_tensor neap_detach(neap_tensor x) {
    struct call call = {.op = "detach", .takes_narrow = true};
    const struct tensor *tensor = call_stream_operand(&call, x);
    call.reads_gradient = false;
    return call_end(&call, call_begin(&call) ? tensor_view(tensor) : NULL);
}

neap_scope neap_no_grad(neap_ctx *ctx) {
    return scope_open_public(ctx, false);
}

neap_scope neap_with_grad(neap_ctx *ctx) {
    return scope_open_public(ctx, true);
}
