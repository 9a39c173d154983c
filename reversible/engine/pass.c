/* Runs a stack's blocks in order, and unwinds them in reverse. */
#include "reversible/engine/pass.h"

#include "autodiff/in_ops.h"
#include "backends/kernels/math/element.h"
#include "reversible/engine/plain.h"
#include "reversible/engine/retry.h"
#include "reversible/engine/turns.h"
#include "tensor/call.h"
#include "tensor/compute.h"

#include <stdlib.h>

static void pass_release(struct pass *pass) {
    if (pass->ctx)
        tape_of(pass->ctx)->live_passes--;
    for (int64_t i = 0; i < pass->list.count; i++)
        block_release(&pass->list.blocks[i]);
    free(pass->list.blocks);
    tensor_release(pass->checksums);
    early_norm_free(pass->fresh);
    flow_clear(&pass->sides);
    flow_clear(&pass->side_outputs);
    flow_clear(&pass->step_outputs);
    flow_clear(&pass->values);
    flow_clear(&pass->gradients);
    flow_clear(&pass->anchor_values);
    *pass = (struct pass){0};
}

const struct tensor *pass_side_gradient(const struct pass *pass, int index) {
    return output_gradient(pass->node, pass->output_count + index);
}

static void take_gradients(struct pass *pass) {
    int scope = scope_open(pass->ctx, false), width = pass->list.width;
    const struct tensor *gradients[NEAP_MAX_PORTS];
    const struct tensor *share =
        pass->is_averaged ? tensor_scale(output_gradient(pass->node, 0), 1.0 / width) : NULL;
    for (int i = 0; i < width; i++)
        gradients[i] = pass->is_averaged ? share : output_gradient(pass->node, i);
    flow_set(&pass->gradients, gradients, width);
    scope_close(pass->ctx, scope);
    for (int i = 0; i < pass->output_count - pass->step_output_count; i++)
        drop_output_gradient(pass->node, i);
}

void pass_unwind(struct pass *pass, struct block *block) {
    int scope = scope_open(pass->ctx, false);
    if (block->after) {
        flow_copy(&pass->values, block->after);
        flow_clear(block->after);
    } else if (!block->needs_outputs) {
        flow_clear(&pass->values);
    }
    block->type->backward(pass, block);
    block_release(block);
    scope_close(pass->ctx, scope);
    backward_reached(pass->ctx, block->time);
}

static void pass_backward(struct node *node) {
    struct pass *pass = node->data;
    if (pass->is_plain) {
        run_in_ops(node);
        return;
    }
    flow_clear(&pass->anchor_values);
    pass->node = node;
    take_gradients(pass);
    for (int64_t i = pass->list.count - 1; i >= pass->first_unwound && is_healthy(pass->ctx); i--) {
        turn_backward(pass, i);
        pass_unwind(pass, &pass->list.blocks[i]);
    }
    flow_clear(&pass->values);
    turn_backward(pass, -1);
    /* Stopped anywhere else, the gradients are those of some block, and need not be as many. */
    if (pass->first_unwound != 0 || !is_healthy(pass->ctx))
        return;
    for (int i = 0; i < pass->gradients.count; i++) {
        give(node, pass->is_averaged ? 0 : i, pass->gradients.at[i]);
        tensor_release(pass->gradients.at[i]); /* so that the next one can be added in place */
        pass->gradients.at[i] = NULL;
    }
}

static void release_node(struct node *node) {
    pass_release(node->data);
}

static const struct node_type pass_type = {.name = "reversible",
                                           .data_bytes = sizeof(struct pass),
                                           .backward = pass_backward,
                                           .release = release_node,
                                           .in_ops = splice_plain_pass,
                                           .runs_once = true,
                                           .reaches_variables = true};

const struct pass *pass_of(const struct node *node) {
    return node && node->type == &pass_type && !node->is_spent ? node->data : NULL;
}

void pass_add_side_output(struct pass *pass, const struct block *block, int index,
                          const struct tensor *term) {
    struct flow *totals = &pass->side_outputs;
    struct visit visit;
    visit_begin(&visit, pass, block, 0, false);
    visit.frame.op = "a side output";
    bool is_good = term && require_float(term);
    neap_shape shape = is_good ? term->shape : NEAP_SCALAR;
    if (is_good && index == totals->count) {
        totals->at[totals->count++] = tensor_hold(term);
    } else if (is_good && totals->at[index] && require_same_dtype(totals->at[index], term) &&
               shape_broadcast(pass->ctx, &shape, totals->at[index]->shape)) {
        struct expression sum = {.op = POINTWISE_add, .x = totals->at[index], .y = term};
        flow_put(totals, index, tensor_evaluate(tensor_new(pass->ctx, term->dtype, shape), sum));
    }
    visit_end(&visit, pass->ctx);
}

void pass_add_side_outputs(struct pass *pass, const struct block *block,
                           const struct tensor *const *terms) {
    for (int i = 0; i < block->signature.side_outputs && is_healthy(pass->ctx); i++) {
        if (block->ports)
            block->ports[block->width + i] =
                (struct port){.dtype = terms[i]->dtype, .shape = terms[i]->shape};
        pass_add_side_output(pass, block, i, terms[i]);
    }
}

static void advance(struct pass *pass, int64_t index) {
    struct block *block = &pass->list.blocks[index];
    block->time = ++pass->ctx->clock;
    turn_forward(pass, index);
    bool may_anchor = pass->is_recording && index < pass->anchor && !block->type->only_moves;
    if (may_anchor && block->policy == NEAP_POLICY_STORE)
        flow_copy(&pass->anchor_values, &pass->values);
    if (block->type->is_reversible) {
        struct fault_site site = {index == 0 ? pass->frame.path : block->layer->path,
                                  index == 0 ? "the stack's input" : "an incoming stream"};
        flow_to_streams(&pass->values, pass->format, site);
    }
    if (!is_healthy(pass->ctx))
        return;
    /* Backward will come to the block before with no values in hand. */
    if (pass->last_needs_outputs && !block->type->only_moves && block->policy == NEAP_POLICY_STORE)
        block_keep(pass->ctx, &pass->list.blocks[index - 1].after, &pass->values);

    int scope = scope_open(pass->ctx, false);
    bool is_differentiable = block->type->forward(pass, block);
    scope_close(pass->ctx, scope);
    if (is_differentiable && index < pass->first_unwound)
        pass->first_unwound = index;
    if (index < pass->first_unwound) {
        block_release(block);
        block->needs_outputs = false;
        flow_clear(&pass->anchor_values);
    } else if (may_anchor) {
        pass->anchor = index;
    }
    admit_inputs(block);
    pass->last_needs_outputs = block->needs_outputs;
}

static struct tensor *as_floats(const struct tensor *x) {
    return is_stream(x) ? stream_values(x) : tensor_view(x);
}

static struct tensor *average(const struct flow *values) {
    const struct tensor *first = values->at[0];
    for (int i = 1; i < values->count; i++)
        if (!require_same_dtype(first, values->at[i]) ||
            !require_shape(values->at[i], first->shape, "streams to average"))
            return NULL;
    if (values->count == 2 && is_stream(first) && is_stream(values->at[1]))
        return stream_mean(first, values->at[1]);
    struct tensor *sum = as_floats(first);
    for (int i = 1; i < values->count; i++)
        sum = tensor_combine(POINTWISE_add, sum, as_floats(values->at[i]));
    return values->count == 1 || !require_float(first) ? sum
                                                       : tensor_scale(sum, 1.0 / values->count);
}

struct pass_request {
    neap_ctx *ctx;
    const struct stack_call *stack;
    const struct tensor *inputs[NEAP_MAX_PORTS];
    int input_count, side_count;
    struct pass pass;
    struct flow results;
};

static void begin_loop(struct pass *pass, const struct looping *loop, const struct placement *top) {
    pass->step_inputs = loop->inputs;
    pass->step_output_count = pass->step_outputs.count = loop->outputs;
    for (int i = 0; i < loop->outputs && is_healthy(pass->ctx); i++) {
        neap_shape stream = pass->values.at[i]->shape, shape = {stream.rank + 1, {loop->steps}};
        for (int axis = 0; axis < stream.rank && axis + 1 < NEAP_MAX_RANK; axis++)
            shape.dims[axis + 1] = stream.dims[axis];
        flow_put(&pass->step_outputs, i, tensor_new(pass->ctx, pass->values.at[i]->dtype, shape));
    }
    block_list_add_steps(&pass->list, loop, top);
}

static bool begin_pass(const struct pass_request *request, struct pass *pass) {
    const struct stack_call *stack = request->stack;
    neap_ctx *ctx = request->ctx;
    *pass = (struct pass){.ctx = ctx,
                          .frame = frame_to_keep(ctx),
                          .time = ctx->horizon ? ctx->horizon : ++ctx->clock,
                          .is_recording = is_recording(ctx),
                          .is_averaged = stack->is_averaged,
                          .input_count = request->input_count};
    if (stack->range)
        pass->format = range_begin_pass(stack->range);
    if (tape_of(ctx)->live_passes++ == 0)
        tape_of(ctx)->passes_since = pass->time;
    struct placement top = {ctx->frame->key, stack->chunk_rows, request->side_count, {0}, 0};
    flow_set(&pass->sides, request->inputs + request->input_count, request->side_count);
    for (int i = 0; i < request->side_count; i++) {
        top.sides[i] = (int8_t)i;
        pass->side_needs |= (unsigned)(pass->is_recording &&
                                       needs_gradient(request->inputs[request->input_count + i]))
                            << i;
    }
    int width = stack->layer_count > 0 ? layer_signature(stack->layers[0]).inputs : 1;
    for (int i = 0; i < width; i++) {
        const struct tensor *input = request->inputs[stack->is_averaged ? 0 : i];
        pass->values.at[pass->values.count++] = tensor_hold(input);
        pass->needs |= (unsigned)(pass->is_recording && needs_gradient(input)) << i;
    }

    pass->list = (struct block_list){
        .ctx = ctx, .width = width, .ignores_one_pass = stack->ignores_one_pass};
    if (stack->loop.layer)
        begin_loop(pass, &stack->loop, &top);
    else if (stack->range)
        block_list_add_layers(&pass->list, stack->layers, stack->layer_count, &top);
    else
        block_list_add_marked(&pass->list, stack->layers[0], &top);
    block_list_finish(&pass->list);
    pass->output_count = stack->is_averaged ? 1 : pass->list.width + pass->step_output_count;
    pass->anchor = pass->list.count;
    pass->first_unwound = pass->needs ? 0 : INT64_MAX;
    if (pass->is_recording)
        pass->checksums =
            tensor_adopt(tensor_full(ctx, NEAP_I32, NEAP_SHAPE(pass->list.checksum_count, 2), 0));
    return is_healthy(ctx);
}

static void end_pass(struct pass *pass, struct flow *results) {
    if (pass->last_needs_outputs)
        block_keep(pass->ctx, &pass->list.blocks[pass->list.count - 1].after, &pass->values);
    int scope = scope_open(pass->ctx, false);
    const struct tensor *tensors[NEAP_MAX_PORTS];
    int streams = pass->output_count - pass->step_output_count;
    for (int i = 0; i < streams; i++)
        tensors[i] = pass->is_averaged ? average(&pass->values) : as_floats(pass->values.at[i]);
    for (int i = 0; i < pass->step_output_count; i++)
        tensors[streams + i] = pass->step_outputs.at[i];
    for (int i = 0; i < pass->side_outputs.count; i++)
        tensors[pass->output_count + i] = pass->side_outputs.at[i];
    flow_set(results, tensors, pass->output_count + pass->side_outputs.count);
    scope_close(pass->ctx, scope);
    flow_clear(&pass->values);
    flow_clear(&pass->side_outputs);
    flow_clear(&pass->step_outputs);
}

static void try_pass(void *user) {
    struct pass_request *request = user;
    struct pass *pass = &request->pass;
    pass_release(pass);
    flow_clear(&request->results);
    if (!begin_pass(request, pass))
        return;
    for (int64_t i = 0; i < pass->list.count && is_healthy(pass->ctx); i++)
        advance(pass, i);
    turn_forward(pass, pass->list.count);
    if (is_healthy(pass->ctx))
        end_pass(pass, &request->results);
}

/* Hands the pass over to the tape, if backward will have anything to do. */
static void record_pass(struct pass_request *request, struct tensor *const *outputs) {
    struct node *node = NULL;
    if (is_healthy(request->pass.ctx) && request->pass.first_unwound != INT64_MAX)
        node = node_new(request->pass.ctx, &pass_type, request->inputs,
                        request->input_count + request->side_count, request->results.count);
    if (!node) {
        pass_release(&request->pass);
        return;
    }
    request->pass.weights_version = weights_version(&request->pass);
    save_data(node, &request->pass);
    for (int i = 0; i < request->results.count; i++)
        if (outputs[i] && is_float(outputs[i]->dtype))
            node_attach(node, i, outputs[i]);
    node_release(node);
}

static int run_recorded(struct pass_request *request, struct tensor **results) {
    if (request->stack->range)
        retry_on_overflow(request->ctx, try_pass, request);
    else
        try_pass(request);
    for (int i = 0; i < request->results.count; i++)
        results[i] = tensor_view(request->results.at[i]);
    record_pass(request, results);
    return request->results.count;
}

static int run_plain(struct pass_request *request, struct tensor **results) {
    neap_tensor inputs[NEAP_MAX_PORTS], outputs[NEAP_MAX_PORTS];
    for (int i = 0; i < request->input_count + request->side_count; i++)
        inputs[i] = handle_of(request->inputs[i]);
    int count =
        begin_pass(request, &request->pass) ? call_plain_pass(&request->pass, inputs, outputs) : 0;
    for (int i = 0; i < count; i++)
        results[i] = tensor_alias(resolve(outputs[i], "a block"));
    pass_release(&request->pass);
    return count;
}

bool has_streams(const neap_tensor *tensors, int count) {
    for (int i = 0; i < count; i++)
        if (is_stream(resolve(tensors[i], "a layer")))
            return true;
    return false;
}

void pass_run(const struct stack_call *stack, const neap_tensor *inputs, int count,
              neap_tensor *outputs) {
    bool takes_one = stack->is_averaged || stack->layer_count == 0;
    struct pass_request request = {.ctx = stack->range ? stack->range->ctx : stack->layers[0]->ctx,
                                   .stack = stack,
                                   .input_count =
                                       takes_one ? 1 : layer_signature(stack->layers[0]).inputs};
    request.side_count = count - request.input_count;
    struct call call = {.op = stack->range ? "reversible" : "block", .ctx = request.ctx};
    for (int i = 0; i < count; i++)
        request.inputs[i] =
            (i < request.input_count ? call_operand : call_optional)(&call, inputs[i]);

    struct tensor *results[NEAP_MAX_PORTS] = {0};
    int result_count = 0;
    if (call_begin(&call)) {
        for (int i = 0; i < count; i++) /* a callback may drop the caller's handles */
            request.inputs[i] = tensor_alias(request.inputs[i]);
        result_count = (call.ctx->frame->is_plain ? run_plain : run_recorded)(&request, results);
    }
    call_end_many(&call, results, result_count, outputs);
    flow_clear(&request.results);
}
