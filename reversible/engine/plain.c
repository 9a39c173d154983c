/* Runs a pass's blocks as ordinary ops. */
#include "reversible/engine/plain.h"

#include "autodiff/in_ops.h"
#include "autodiff/variable.h"
#include "layers/sequential.h"
#include "neap/arrange.h"
#include "neap/autodiff.h"
#include "reversible/engine/additive.h"
#include "tensor/call.h"

#include <stdlib.h>
#include <string.h>

struct plain {
    struct pass *pass;
    int width;
    neap_tensor values[2 * NEAP_MAX_PORTS];
    const neap_tensor *sides;
    struct sides totals;       /* the side outputs */
    neap_tensor *step_outputs; /* for each of them, every step's */
    int64_t steps;
};

static neap_tensor side_for(const struct plain *plain, const struct block *block, int index) {
    int side = (int)block->placement.sides[index];
    neap_tensor whole = side >= 0 ? plain->sides[side] : NEAP_NONE;
    if (neap_is_none(whole) || side >= plain->pass->step_inputs)
        return whole;
    neap_shape shape = neap_shape_of(whole);
    memmove(shape.dims, shape.dims + 1, (size_t)--shape.rank * sizeof *shape.dims);
    return neap_reshape(neap_slice(whole, 0, block->placement.step, block->placement.step + 1),
                        shape);
}

/* The layer gets handles of its own, which it may drop. */
static void call_block(struct plain *plain, const struct block *block, neap_tensor *inputs,
                       neap_tensor *outputs) {
    neap_ctx *ctx = plain->pass->ctx;
    struct signature signature = block->signature;
    int count = signature.inputs;
    for (int i = 0; i < block->placement.side_count && count < NEAP_MAX_PORTS; i++)
        inputs[count++] = side_for(plain, block, i);
    for (int i = 0; i < count; i++)
        if (!neap_is_none(inputs[i]))
            inputs[i] = neap_reshape(inputs[i], neap_shape_of(inputs[i]));
    struct visit visit;
    visit_begin(&visit, plain->pass, block, 0, true);
    visit.frame.is_plain = true;
    if (!block->forward)
        neap_call_many(block->layer, inputs, count, outputs,
                       signature.outputs + signature.side_outputs);
    else if (is_healthy(ctx))
        block->forward(block->layer, inputs, count, outputs);
    visit_end(&visit, ctx);
    for (int i = 0; i < signature.side_outputs; i++)
        sides_add_output(&plain->totals, i, outputs[signature.outputs + i]);
}

static neap_tensor sum_each_example(neap_tensor terms, neap_shape shape) {
    terms = neap_broadcast(terms, shape);
    if (shape.rank == 0)
        return terms;
    neap_shape rows = NEAP_SHAPE(shape.dims[0], shape_span(shape, 1, shape.rank));
    return neap_sum(neap_reshape(terms, rows), .axes = NEAP_AXES(1));
}

static void change_stream(struct plain *plain, const struct block *block) {
    neap_tensor inputs[NEAP_MAX_PORTS], terms[NEAP_MAX_PORTS] = {0};
    neap_tensor *target = &plain->values[block->target];
    int sources = block_sources(block);
    memcpy(inputs, plain->values + block->first_source, (size_t)sources * sizeof *inputs);
    if (block->type == &scaled_block)
        inputs[sources] = *target;
    call_block(plain, block, inputs, terms);
    if (block->type == &scaled_block && block->scaling.has_log_determinant)
        sides_add_output(&plain->totals, 0,
                         sum_each_example(terms[TERM_LOG_FACTOR], neap_shape_of(*target)));
    if (block->type == &scaled_block)
        *target = neap_mul(*target, terms[TERM_FACTOR]);
    if (!neap_is_none(terms[TERM_SHIFT]))
        *target = neap_add(*target, terms[TERM_SHIFT]);
}

static void replace_streams(struct plain *plain, const struct block *block) {
    neap_tensor inputs[NEAP_MAX_PORTS], outputs[NEAP_MAX_PORTS] = {0};
    size_t taken = (size_t)block->signature.inputs, given = (size_t)block->signature.outputs;
    memcpy(inputs, plain->values, taken * sizeof *inputs);
    call_block(plain, block, inputs, outputs);
    memmove(plain->values + given, plain->values + taken,
            ((size_t)plain->width - taken) * sizeof *inputs);
    memcpy(plain->values, outputs, given * sizeof *inputs);
    plain->width += (int)given - (int)taken;
}

static void end_step(struct plain *plain, int64_t step) {
    for (int i = 0; i < plain->pass->step_output_count; i++)
        plain->step_outputs[i * plain->steps + step] = plain->values[i];
}

static void run_blocks(struct plain *plain, int64_t first, int64_t end) {
    for (int64_t i = first; i < end && is_healthy(plain->pass->ctx); i++) {
        struct block *block = &plain->pass->list.blocks[i];
        block->chunks = ONE_CHUNK;
        if (block->type == &additive_block || block->type == &scaled_block)
            change_stream(plain, block);
        else if (block->type == &step_end_block)
            end_step(plain, block->placement.step);
        else
            replace_streams(plain, block);
    }
}

static struct plain begin(struct pass *pass, const neap_tensor *inputs, int width) {
    struct plain plain = {.pass = pass, .width = width, .sides = inputs + pass->input_count};
    for (int i = 0; i < width; i++)
        plain.values[i] = inputs[pass->is_averaged ? 0 : i];
    for (int64_t i = 0; i < pass->list.count; i++)
        plain.steps += pass->list.blocks[i].type == &step_end_block;
    plain.step_outputs = host_allocate(
        pass->ctx, (size_t)(plain.steps * pass->step_output_count) + 1, sizeof *plain.step_outputs);
    return plain;
}

/* Steps that were passed over need no gradient, so any values of the right shape stand for them. */
static neap_tensor join_steps(const struct plain *plain, int index) {
    neap_tensor *steps = plain->step_outputs + index * plain->steps, last = plain->values[index];
    for (int64_t step = 0; step < plain->steps; step++)
        steps[step] = neap_is_none(steps[step]) ? neap_detach(last) : steps[step];
    return plain->steps > 0 ? neap_stack(steps, (int)plain->steps, 0)
                            : neap_slice(neap_stack(&last, 1, 0), 0, 0, 0);
}

static int finish(struct plain *plain, neap_tensor *outputs) {
    const struct pass *pass = plain->pass;
    int count = 0;
    for (int i = 1; pass->is_averaged && i < plain->width; i++)
        plain->values[0] = neap_add(plain->values[0], plain->values[i]);
    if (pass->is_averaged)
        outputs[count++] = neap_mul_scalar(plain->values[0], 1.0 / plain->width);
    for (int i = 0; !pass->is_averaged && i < plain->width && is_healthy(pass->ctx); i++)
        outputs[count++] = plain->values[i];
    for (int i = 0; i < pass->step_output_count && is_healthy(pass->ctx); i++)
        outputs[count++] = join_steps(plain, i);
    for (int i = 0; i < plain->totals.output_count && count < NEAP_MAX_PORTS; i++)
        outputs[count++] = plain->totals.outputs[i];
    free(plain->step_outputs);
    return count;
}

int call_plain_pass(struct pass *pass, const neap_tensor *inputs, neap_tensor *outputs) {
    struct plain plain = begin(pass, inputs, pass->values.count);
    run_blocks(&plain, 0, pass->list.count);
    return finish(&plain, outputs);
}

/* Backward rebuilds the anchor's inputs, if it is given no gradients and may change no variable. */
static void rebuild_anchor(struct pass *pass) {
    struct block *blocks = pass->list.blocks;
    int64_t last = pass->anchor;
    while (last < pass->list.count - 1 && blocks[last].needs_outputs && !blocks[last].after)
        last++;
    if (!blocks[last].needs_outputs) { /* it was recomputed from inputs that it kept whole */
        flow_copy(&pass->values, blocks[last--].before);
    }
    struct node silent = *pass->node;
    struct port ports[NEAP_MAX_PORTS] = {0};
    silent.outputs = ports;
    pass->node = &silent;
    pass->side_needs = 0;
    struct query nothing = {0};
    query_begin(pass->ctx, &nothing);
    for (int64_t i = last; i >= pass->anchor && is_healthy(pass->ctx); i--) {
        flow_clear(&pass->gradients);
        pass->gradients.count = blocks[i].after ? blocks[i].after->count : pass->values.count;
        blocks[i].needs = 0;
        pass_unwind(pass, &blocks[i]);
    }
    query_end(pass->ctx, &nothing);
    pass->node = NULL;
    flow_copy(&pass->anchor_values, &pass->values);
    flow_clear(&pass->values);
    flow_clear(&pass->gradients);
}

static void make_plain(struct node *node) {
    struct pass *pass = node->data;
    pass->node = node;
    if (pass->anchor < pass->list.count && pass->anchor_values.count == 0)
        rebuild_anchor(pass);
    for (int64_t i = pass->anchor; i < pass->list.count; i++)
        block_release(&pass->list.blocks[i]);
    pass->is_plain = true;
}

static uint64_t version_below(const neap_layer *layer) {
    uint64_t sum = 0;
    for (int i = 0; i < layer->member_count; i++)
        if (is_variable(node_of(layer->members[i].tensor)))
            sum += layer->members[i].tensor->buffer->version;
    for (int i = 0; i < layer->child_count; i++)
        sum += version_below(layer->children[i]);
    return sum;
}

uint64_t weights_version(const struct pass *pass) {
    uint64_t sum = 0;
    for (int64_t i = 0; i < pass->list.count; i++)
        if (!pass->list.blocks[i].type->only_moves)
            sum += version_below(pass->list.blocks[i].layer);
    return sum;
}

static int first_width(const struct pass *pass) {
    return !pass->is_averaged      ? pass->input_count
           : pass->list.count == 0 ? pass->list.width
           : pass->anchor > 0      ? pass->list.blocks[0].width
                                   : pass->anchor_values.count;
}

/* The blocks before the anchor only move elements, and so have the same derivative on zeros. */
static void run_from_anchor(struct plain *plain) {
    const struct pass *pass = plain->pass;
    const struct port *ports = pass->anchor > 0 ? pass->list.blocks[0].ports : NULL;
    for (int i = 0; ports && i < plain->width; i++)
        if (neap_is_none(plain->values[i]))
            plain->values[i] = neap_zeros(pass->ctx, ports[i].dtype, ports[i].shape);
    if (pass->first_unwound == 0)
        run_blocks(plain, 0, pass->anchor);
    for (int i = 0; i < pass->anchor_values.count && is_healthy(pass->ctx); i++) {
        struct tensor *value = tensor_view(read_if_stream(pass->anchor_values.at[i]));
        if (pass->first_unwound == 0 && neap_is_live(plain->values[i]))
            tensor_share_origin(value, resolve(plain->values[i], "a block"));
        plain->values[i] = handle_of(value);
        plain->width = pass->anchor_values.count;
    }
    run_blocks(plain, pass->anchor, pass->list.count);
}

void splice_plain_pass(struct node *node) {
    struct pass *pass = node->data;
    if (weights_version(pass) != pass->weights_version)
        fail_op(pass->ctx, NEAP_ERROR_REPLAY,
                "needs weights that were overwritten after the forward pass");
    else if (pass->is_plain && pass->anchor < pass->list.count && pass->anchor_values.count == 0)
        fail_op(pass->ctx, NEAP_ERROR_REPLAY,
                "lost its inputs to an earlier error: compute it again");
    else if (!pass->is_plain)
        make_plain(node);
    if (!is_healthy(pass->ctx))
        return;
    neap_tensor inputs[NEAP_MAX_PORTS] = {0}, outputs[NEAP_MAX_PORTS] = {0};
    for (int i = 0; i < pass->input_count; i++)
        inputs[i] = as_input(node, i, NULL);
    for (int i = 0; i < pass->sides.count; i++)
        inputs[pass->input_count + i] = as_input(node, pass->input_count + i, pass->sides.at[i]);
    struct plain plain = begin(pass, inputs, first_width(pass));
    run_from_anchor(&plain);
    int count = finish(&plain, outputs);
    for (int i = 0; i < count && i < node->output_count; i++)
        splice(node, i, outputs[i]);
}
