/* Stateless calls. Layers and callbacks hold handles to their weights, so the handles stay and what
 * lies behind them is exchanged for stand-ins. The call is one node of the tape, which exchanges
 * them again around its derivative, so that blocks recompute with the weights that they first
 * saw. */
#include "neap/stateless.h"

#include "autodiff/in_ops.h"
#include "autodiff/subtape.h"
#include "autodiff/variable.h"
#include "layers/tree/layer.h"
#include "runtime/options.h"
#include "tensor/call.h"
#include "tensor/compute.h"
#include "tensor/sparse.h"
#include "tensor/view.h"

#include <stdlib.h>

DEFINE_OPTIONS(stateless, NEAP_STATELESS_OPTIONS)

struct listing {
    bool wants_parameters;
    neap_tensor *into;
    int count, capacity;
};

static void list_weight(const char *name, neap_tensor weight, bool is_parameter, void *user) {
    struct listing *listing = user;
    if (is_parameter != listing->wants_parameters)
        return;
    if (listing->into && listing->count < listing->capacity)
        listing->into[listing->count] = weight;
    listing->count++;
}

static int list(const neap_layer *layer, struct listing listing) {
    neap_visit(layer, list_weight, &listing);
    return listing.count;
}

int neap_list_parameters(const neap_layer *layer, neap_tensor *parameters, int capacity) {
    return list(layer, (struct listing){true, parameters, 0, capacity});
}

int neap_list_state(const neap_layer *layer, neap_tensor *state, int capacity) {
    return list(layer, (struct listing){false, state, 0, capacity});
}

struct binding {
    struct tensor *weight;
    struct tensor *other; /* the stand-in, or while exchanged the weight's own; NULL for neither */
    struct tensor *probe; /* the stand-in's gradient, under the checker */
};

/* The node's inputs are the call's, and then one for each parameter. */
struct stateless {
    struct subtape subtape;
    struct binding *bindings; /* the parameters, and then the state */
    int input_count, parameter_count, state_count;
    neap_layer *layer; /* these three are for calling it again */
    struct frame frame;
    uint64_t earlier_calls;
};

static void exchange(const struct stateless *self) {
    for (int i = 0; i < self->parameter_count + self->state_count; i++) {
        struct tensor *weight = self->bindings[i].weight, *other = self->bindings[i].other;
        if (!other)
            continue;
        struct tensor own = *weight;
        weight->buffer = other->buffer;
        weight->offset = other->offset;
        weight->origin = other->origin;
        weight->port = other->port;
        weight->is_scratch_state = other->is_scratch_state;
        other->buffer = own.buffer;
        other->offset = own.offset;
        other->origin = own.origin;
        other->port = own.port;
        other->is_scratch_state = own.is_scratch_state;
    }
}

static void stateless_free(struct stateless *self) {
    subtape_free(&self->subtape);
    for (int i = 0; self->bindings && i < self->parameter_count + self->state_count; i++) {
        tensor_release(self->bindings[i].other);
        tensor_release(self->bindings[i].probe);
    }
    free(self->bindings);
}

/* Only a variable's stand-in has a row-sparse gradient. */
static void give_to_parameter(struct node *node, int input, const struct tensor *gradient) {
    struct node *variable = node->inputs[input].node;
    if (!is_sparse(gradient) || !wants(node, input))
        give(node, input, gradient);
    else if (variable_takes_rows(variable))
        variable_add_rows(variable, sparse_indices(gradient), sparse_values(gradient));
    else
        sparse_add_into(accumulator(node, input), gradient);
}

/* Calls the layer again, with weights that stand on the tape where the given ones do. */
static void stateless_in_ops(struct node *node) {
    neap_ctx *ctx = node->ctx;
    struct stateless again = *(const struct stateless *)node->data;
    const struct binding *first = again.bindings;
    int count = again.parameter_count + again.state_count;
    again.bindings = host_allocate(ctx, (size_t)count + 1, sizeof *again.bindings);
    for (int i = 0; again.bindings && i < count; i++) {
        again.bindings[i] = first[i];
        if (i < again.parameter_count && first[i].other)
            again.bindings[i].other =
                resolve(as_input(node, again.input_count + i, first[i].other), node->type->name);
    }
    neap_tensor handles[NEAP_MAX_PORTS] = {0};
    for (int i = 0; i < again.input_count; i++)
        handles[i] = saved_input(node, i, i);
    if (is_healthy(ctx)) {
        struct frame frame;
        frame_enter(ctx, &frame, &again.frame);
        frame.recomputing = frame.is_plain = true;
        frame_count_call(ctx, &again.layer->calls);
        again.layer->calls.calls[frame.training] = again.earlier_calls;
        exchange(&again);
        neap_call_many(again.layer, handles, again.input_count, handles, node->output_count);
        exchange(&again);
        frame_leave(ctx);
    }
    for (int i = 0; i < node->output_count; i++)
        splice(node, i, handles[i]);
    free(again.bindings);
}

static void stateless_backward(struct node *node) {
    struct stateless *self = node->data;
    if (tape_of(node->ctx)->query) { /* which would pass over the stand-ins */
        run_in_ops(node);
        return;
    }
    const struct tensor *gradients[NEAP_MAX_PORTS];
    for (int i = 0; i < node->output_count; i++)
        gradients[i] = output_gradient(node, i);
    exchange(self);
    subtape_backward(&self->subtape, gradients);
    exchange(self);
    for (int i = 0; i < self->input_count; i++)
        give(node, i, subtape_input_gradient(&self->subtape, i));
    for (int i = 0; i < self->parameter_count; i++) {
        const struct binding *binding = &self->bindings[i];
        struct node *variable = node_of(binding->other);
        if (variable)
            give_to_parameter(node, self->input_count + i,
                              binding->probe ? binding->probe : variable_gradient(variable));
    }
}

static void stateless_release(struct node *node) {
    stateless_free(node->data);
}

static const struct node_type stateless_type = {.name = "stateless call",
                                                .data_bytes = sizeof(struct stateless),
                                                .saved_count = NEAP_MAX_PORTS,
                                                .backward = stateless_backward,
                                                .in_ops = stateless_in_ops,
                                                .reaches_variables = true,
                                                .release = stateless_release};

struct stateless_request {
    struct call call;
    neap_layer *layer;
    neap_stateless_options options;
    struct stateless self;
    const struct tensor **operands; /* the node's inputs */
    struct tensor **results;        /* the outputs, and then the new state */
    int output_count, parameters_bound, states_bound;
};

/* NULL for the layer's own, or on failure. */
static struct tensor *given_for(struct stateless_request *request, const neap_tensor *array,
                                int index, const struct tensor *weight, const char *name) {
    struct tensor *given = array ? call_optional(&request->call, array[index]) : NULL;
    if (!given || (given->dtype == weight->dtype && shape_equal(given->shape, weight->shape)))
        return given;
    fail_at(weight->ctx, request->layer->path,
            given->dtype == weight->dtype ? NEAP_ERROR_SHAPE : NEAP_ERROR_DTYPE,
            "a stateless call wants %s %s for '%s', got %s %s", neap_dtype_name(weight->dtype),
            SHAPE_TEXT(weight->shape), name, neap_dtype_name(given->dtype),
            SHAPE_TEXT(given->shape));
    return NULL;
}

static void bind_parameter(struct stateless_request *request, struct tensor *weight,
                           const char *name) {
    int index = request->parameters_bound++;
    const struct tensor *given =
        given_for(request, request->options.parameters, index, weight, name);
    struct tensor *stand_in = tensor_dense(given), *probe = NULL;
    neap_ctx *ctx = weight->ctx;
    if (needs_gradient(given) && is_recording(ctx) &&
        variable_make(stand_in, NEAP_MEMORY_ACTIVATIONS)) {
        variable_inherit_sparsity(node_of(stand_in), node_of(given));
        probe = tape_of(ctx)->probing ? tensor_full(ctx, weight->dtype, weight->shape, 0) : NULL;
        variable_set_probe(node_of(stand_in), probe);
    }
    request->operands[request->self.input_count + index] = tensor_alias(given);
    request->self.bindings[index] =
        (struct binding){weight, tensor_adopt(stand_in), tensor_adopt(probe)};
}

static void bind_state(struct stateless_request *request, struct tensor *weight, const char *name) {
    int index = request->states_bound++;
    const struct tensor *given = given_for(request, request->options.state, index, weight, name);
    struct tensor *stand_in = tensor_adopt(tensor_copy(given ? given : weight));
    if (stand_in)
        stand_in->is_scratch_state = true;
    request->self.bindings[request->self.parameter_count + index] =
        (struct binding){weight, stand_in, NULL};
}

static void bind_weight(const char *name, neap_tensor handle, bool is_parameter, void *request) {
    (is_parameter ? bind_parameter : bind_state)(request, resolve(handle, stateless_type.name),
                                                 name);
}

static bool check_list(const neap_layer *layer, bool is_given, int given, int count,
                       const char *what) {
    return (given == count && (is_given || count == 0)) || (!is_given && given == 0) ||
           fail_at(layer->ctx, layer->path, NEAP_ERROR_SHAPE,
                   "a stateless call wants an array of %d for the layer's %s, got %s with a count "
                   "of %d",
                   count, what, is_given ? "one" : "NULL", given);
}

static bool prepare(struct stateless_request *request, const neap_tensor *inputs) {
    neap_ctx *ctx = request->call.ctx;
    const neap_stateless_options *options = &request->options;
    struct stateless *self = &request->self;
    self->parameter_count = neap_list_parameters(request->layer, NULL, 0);
    self->state_count = neap_list_state(request->layer, NULL, 0);
    if (!check_list(request->layer, options->parameters != NULL, options->parameter_count,
                    self->parameter_count, "parameters") ||
        !check_list(request->layer, options->state || options->new_state, options->state_count,
                    self->state_count, "state"))
        return false;
    size_t room = (size_t)self->parameter_count + (size_t)self->state_count + NEAP_MAX_PORTS;
    self->bindings = host_allocate(ctx, room, sizeof *self->bindings);
    request->operands = host_allocate(ctx, room, sizeof(struct tensor *));
    request->results = host_allocate(ctx, room, sizeof(struct tensor *));
    if (!is_healthy(ctx))
        return false;
    /* Aliases, since an operand may be one of the very weights that are about to be exchanged. */
    for (int i = 0; i < self->input_count; i++)
        request->operands[i] = tensor_alias(call_optional(&request->call, inputs[i]));
    neap_visit(request->layer, bind_weight, request);
    return is_healthy(ctx);
}

static void call_exchanged(struct stateless_request *request) {
    neap_ctx *ctx = request->call.ctx;
    struct stateless *self = &request->self;
    struct tensor *inputs[NEAP_MAX_PORTS];
    neap_tensor handles[NEAP_MAX_PORTS];
    bool wanted[NEAP_MAX_PORTS];
    for (int i = 0; i < self->input_count; i++) {
        inputs[i] = tensor_view(request->operands[i]);
        wanted[i] = inputs[i] && needs_gradient(request->operands[i]) && is_recording(ctx);
        handles[i] = handle_of(inputs[i]);
    }
    const struct tensor *outputs[NEAP_MAX_PORTS] = {0};
    exchange(self);
    subtape_begin(ctx, &self->subtape, inputs, wanted, self->input_count);
    neap_call_many(request->layer, handles, self->input_count, handles, request->output_count);
    for (int i = 0; i < request->output_count && is_healthy(ctx); i++)
        outputs[i] = call_operand(&request->call, handles[i]);
    subtape_end(ctx, &self->subtape, outputs, is_recording(ctx) ? request->output_count : 0);
    exchange(self);
    const struct call_counter *counter = &request->layer->calls;
    self->earlier_calls = counter->calls[ctx->frame->training] - !counter->counts_down;

    for (int i = 0; i < request->output_count; i++)
        request->results[i] = tensor_view(outputs[i]);
    for (int i = 0; i < self->state_count; i++) {
        struct tensor *state = self->bindings[self->parameter_count + i].other;
        state->is_scratch_state = false; /* recomputing its own blocks must not update it again */
        request->results[request->output_count + i] = tensor_view(state);
    }
}

/* Hands the stand-ins over to the tape, if backward will need them. */
static void record_call(struct stateless_request *request) {
    struct stateless *self = &request->self;
    struct node *root = self->subtape.root, *node = NULL;
    if (root && is_healthy(request->call.ctx))
        node = node_new(request->call.ctx, &stateless_type, request->operands,
                        self->input_count + self->parameter_count, request->output_count);
    if (!node) {
        stateless_free(self);
        return;
    }
    self->layer = request->layer;
    self->frame = frame_to_keep(request->call.ctx);
    save_data(node, self);
    for (int i = 0; i < self->input_count; i++)
        save(node, i, request->operands[i]);
    for (int i = 0; i < request->output_count; i++)
        if (root->inputs[i].node)
            node_attach(node, i, request->results[i]);
    node_release(node);
}

/* The new state leaves the call's scope together with the outputs. */
static neap_status end_job(struct stateless_request *request, neap_tensor *outputs) {
    neap_ctx *ctx = request->call.ctx;
    int state_count = request->options.new_state ? request->options.state_count : 0;
    bool succeeded = is_healthy(ctx);
    for (int i = 0; i < request->output_count; i++)
        outputs[i] = succeeded ? handle_of(request->results[i]) : failed_handle(ctx);
    for (int i = 0; i < state_count; i++)
        request->options.new_state[i] =
            succeeded ? handle_of(request->results[request->output_count + i]) : failed_handle(ctx);
    call_end_keeping(&request->call, request->results,
                     succeeded ? request->output_count + state_count : 0);
    free(request->operands);
    free(request->results);
    return neap_error(ctx);
}

neap_status neap_call_many_stateless_with(neap_layer *layer, const neap_tensor *inputs,
                                          int input_count, neap_tensor *outputs, int output_count,
                                          const neap_stateless_options *options) {
    if (!layer) /* the ordinary call knows how to say so */
        return neap_call_many(NULL, inputs, input_count, outputs, output_count);
    neap_ctx *ctx = layer->ctx;
    struct stateless_request request = {.call = {.op = stateless_type.name, .ctx = ctx},
                                        .layer = layer,
                                        .self.input_count = inputs ? input_count : 0,
                                        .output_count = outputs ? output_count : 0};
    if ((unsigned)input_count > NEAP_MAX_PORTS || (unsigned)output_count > NEAP_MAX_PORTS)
        fail_at(ctx, layer->path, NEAP_ERROR_SHAPE,
                "a call has at most %d inputs and as many outputs, but this has %d and %d",
                NEAP_MAX_PORTS, input_count, output_count);
    if (read_stateless_options(ctx, options, &request.options) && call_begin(&request.call) &&
        prepare(&request, inputs))
        call_exchanged(&request);
    record_call(&request);
    return end_job(&request, outputs);
}

neap_tensor neap_call_stateless_with(neap_layer *layer, neap_tensor x,
                                     const neap_stateless_options *options) {
    neap_call_many_stateless_with(layer, &x, 1, &x, 1, options);
    return x;
}
