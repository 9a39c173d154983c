/* The block that multiplies a stream and adds to it, chunk by chunk and in place. The sub-tape ends
 * at the factor and the shift, and the derivative of the product is here, so that one evaluation of
 * the branches serves both the reversal and the gradient. */
#include "autodiff/backward.h"
#include "layers/tree/tree.h"
#include "reversible/engine/additive.h"
#include "reversible/engine/pass.h"
#include "tensor/compute.h"
#include "tensor/shape.h"
#include "tensor/view.h"

/* What a chunk leaves in the gathered flow, for its gradient. The first pass has the last. */
enum { FACTOR, MULTIPLICAND, LOG_DETERMINANT, GATHERED_COUNT };

/* A stream's shape, with 1 for the axes that no chunk divides. */
static neap_shape divided_shape(const struct block *block, neap_shape shape) {
    bool cuts_rows = block->chunks.count > 1 &&
                     (block->chunks.unit == NEAP_INDEPENDENT_ROWS || block->chunks.per_sequence);
    for (int axis = cuts_rows ? shape.rank - 1 : 1; axis < shape.rank; axis++)
        shape.dims[axis] = 1;
    return shape;
}

static neap_shape example_shape(neap_shape shape) {
    return divided_shape(&(struct block){0}, shape);
}

static void give_log_determinant(struct pass *pass, const struct block *block,
                                 const struct tensor *parts) {
    if (parts)
        pass_add_side_output(pass, block, 0,
                             tensor_reshape(tensor_sum_to(parts, example_shape(parts->shape)),
                                            shape_leading(parts->shape, parts->shape.rank > 0)));
}

static void go_forward(struct pass *pass, const struct block *block, int64_t chunk,
                       const struct tensor *target, const struct tensor *const *terms,
                       const struct flow *gathered) {
    if (block->products && needs_gradient(terms[TERM_FACTOR]))
        block->products[2 * chunk + MULTIPLICAND] = tensor_adopt(stream_values(target));
    if (block->products)
        block->products[2 * chunk + FACTOR] = tensor_hold(terms[TERM_FACTOR]);
    stream_multiply_in_frame(target, terms[TERM_FACTOR], block->scaling.least);
    struct tensor *part = chunk_of(&block->chunks, chunk, gathered->at[LOG_DETERMINANT]);
    if (part)
        tensor_copy_into(part, tensor_sum_over(terms[TERM_LOG_FACTOR], target->shape, part->shape));
}

static void go_back(const struct block *block, int64_t chunk, const struct tensor *target,
                    const struct tensor *factor, struct flow *gathered) {
    if (block->before)
        target = chunk_of(&block->chunks, chunk, block->before->at[0]);
    else
        stream_divide(target, factor, block->scaling.least, block->lost->at[chunk]);
    flow_put(gathered, FACTOR, tensor_view(factor));
    if (needs_gradient(factor))
        flow_put(gathered, MULTIPLICAND, stream_values(target));
}

static void change_stream(struct pass *pass, const struct block *block, int64_t chunk,
                          bool is_recomputing, const struct tensor *const *terms,
                          struct flow *gathered) {
    const struct tensor *whole = pass->values.at[block->target];
    const struct tensor *target = chunk_of(&block->chunks, chunk, whole);
    struct visit visit;
    visit_begin(&visit, pass, block, chunk, is_recomputing);
    if (target && !is_recomputing)
        go_forward(pass, block, chunk, target, terms, gathered);
    enum checksum_time time = is_recomputing ? CHECKSUM_BACKWARD : CHECKSUM_FORWARD;
    if (target)
        stream_add(target, tensor_broadcast(terms[TERM_SHIFT], target->shape),
                   (struct addition){.is_reversal = is_recomputing,
                                     .checksum = checksum_word(&block->output_checksum, time),
                                     .first = target->offset - whole->offset,
                                     .site = {block->layer->path, "the shift"}});
    if (target && is_recomputing)
        go_back(block, chunk, target, terms[TERM_FACTOR], gathered);
    visit_end(&visit, pass->ctx);
}

static void run_chunk(struct pass *pass, const struct block *block, int64_t chunk,
                      bool is_recomputing, struct subtape *subtape, struct flow *gathered) {
    int scope = scope_open(pass->ctx, pass->is_recording);
    struct call_listener *listener = tree_of(pass->ctx)->listener;
    if (listener)
        listener->begin(listener, block->layer);
    struct tensor *inputs[NEAP_MAX_PORTS];
    const struct tensor *terms[NEAP_MAX_PORTS];
    int sources = block_sources(block);
    for (int i = 0; i < sources; i++)
        inputs[i] = stream_values(
            chunk_of(&block->chunks, chunk, pass->values.at[block->first_source + i]));
    inputs[sources] = chunk_of(&block->chunks, chunk, pass->values.at[block->target]);
    if (block_call(pass, block, chunk, is_recomputing, inputs, subtape, terms)) {
        change_stream(pass, block, chunk, is_recomputing, terms, gathered);
        if (!is_recomputing)
            pass_add_side_outputs(pass, block, terms + block->signature.outputs);
    }
    if (listener)
        listener->end(listener, block->layer, NULL, 0);
    scope_close(pass->ctx, scope);
}

static neap_shape chunk_shape(const struct pass *pass, const struct block *block, int64_t chunk) {
    const struct port *port = &block->ports[block->target];
    const struct tensor *part =
        chunk_of(&block->chunks, chunk,
                 tensor_broadcast(tensor_new(pass->ctx, port->dtype, NEAP_SCALAR), port->shape));
    return part ? part->shape : port->shape;
}

static void differentiate_chunk(struct pass *pass, const struct block *block, int64_t chunk,
                                struct subtape *subtape, struct flow *gathered) {
    int scope = scope_open(pass->ctx, false);
    struct tensor *const *operands = block->products ? block->products + 2 * chunk : gathered->at;
    struct tensor *g = chunk_of(&block->chunks, chunk, pass->gradients.at[block->target]);
    const struct tensor *seeds[] = {
        [TERM_SHIFT] = g,
        [TERM_FACTOR] = g && operands[MULTIPLICAND]
                            ? tensor_combine(POINTWISE_mul, g, operands[MULTIPLICAND])
                            : NULL,
        [TERM_LOG_FACTOR] = NULL};
    const struct tensor *of_sum = chunk_of(&block->chunks, chunk, gathered->at[LOG_DETERMINANT]);
    if (of_sum && subtape->root && wants(subtape->root, TERM_LOG_FACTOR))
        seeds[TERM_LOG_FACTOR] = tensor_sum_over(of_sum, chunk_shape(pass, block, chunk),
                                                 input_port(subtape->root, TERM_LOG_FACTOR)->shape);
    block_differentiate(pass, block, chunk, subtape, seeds);
    for (int i = 0; i < block_sources(block); i++)
        tensor_add_into(
            chunk_of(&block->chunks, chunk, pass->gradients.at[block->first_source + i]),
            subtape_input_gradient(subtape, i));
    tensor_evaluate(g, (struct expression){.op = POINTWISE_mul, .x = g, .y = operands[FACTOR]});
    scope_close(pass->ctx, scope);
}

static const struct chunk_routines routines = {run_chunk, differentiate_chunk};

static void keep_for_backward(struct pass *pass, struct block *block) {
    const struct tensor *const *target = flow_tensors(&pass->values) + block->target;
    block_note_inputs(pass, block);
    if (block->policy == NEAP_POLICY_STORE) {
        block_store(pass->ctx, block);
        block->products =
            host_allocate(pass->ctx, 2 * (size_t)block->chunks.count, sizeof(struct tensor *));
        return;
    }
    block->needs_outputs = true;
    if (block->policy == NEAP_POLICY_RECOMPUTE) {
        block_keep(pass->ctx, &block->before, &(struct flow){1, {pass->values.at[block->target]}});
    } else {
        block_keep_lost_bits(pass->ctx, block);
        block->input_checksum = block_checksum(pass, block, target, 1);
        checksum_take(&block->input_checksum, CHECKSUM_FORWARD, target, 1);
    }
    /* Of the product, which the adding kernel takes on its way. */
    if (block->drift == 0 && (*target)->dtype == NEAP_F32)
        block->output_checksum = checksum_open(pass->checksums, block->first_checksum + 1, 0, 0);
}

static void observe(const struct pass *pass, const struct block *block) {
    struct visit visit;
    int scope = scope_open(pass->ctx, false);
    visit_begin(&visit, pass, block, 0, false);
    block->scaling.observe(block->layer, handle_of(tensor_view(pass->values.at[block->target])));
    visit_end(&visit, pass->ctx);
    scope_close(pass->ctx, scope);
}

static bool forward(struct pass *pass, struct block *block) {
    if (block->scaling.observe)
        observe(pass, block);
    block->chunks = plan_stream_chunks(pass, block);
    block->needs = pass->needs >> block->first_source & ((1U << block_sources(block)) - 1);
    if (pass->is_recording)
        keep_for_backward(pass, block);
    prepare_streams(pass, block);
    const struct tensor *target = pass->values.at[block->target];
    struct flow gathered = {.count = GATHERED_COUNT};
    if (block->scaling.has_log_determinant)
        flow_put(&gathered, LOG_DETERMINANT,
                 tensor_new(pass->ctx, target->dtype, divided_shape(block, target->shape)));
    bool is_differentiable = block_forward_chunks(pass, block, &routines, &gathered);
    give_log_determinant(pass, block, gathered.at[LOG_DETERMINANT]);
    flow_clear(&gathered);
    pass->needs |= (unsigned)is_differentiable << block->target;
    return is_differentiable;
}

/* That of the log-determinant, for each part that a chunk may have. */
static struct tensor *gradient_of_parts(const struct pass *pass, const struct block *block) {
    neap_shape shape = block->ports[block->target].shape;
    const struct tensor *g =
        block->scaling.has_log_determinant ? pass_side_gradient(pass, 0) : NULL;
    g = tensor_sum_to(g, shape_leading(shape, shape.rank > 0));
    return tensor_dense(
        tensor_broadcast(tensor_reshape(g, example_shape(shape)), divided_shape(block, shape)));
}

static void backward(struct pass *pass, struct block *block) {
    if (!block->subtapes)
        prepare_streams(pass, block);
    flow_unshare(&pass->gradients, block->target);
    prepare_gradients(pass, block);
    struct flow gathered = {.count = GATHERED_COUNT};
    flow_put(&gathered, LOG_DETERMINANT, gradient_of_parts(pass, block));
    block_backward_chunks(pass, block, &routines, &gathered);
    flow_clear(&gathered);
    checksum_verify(&block->output_checksum, block->layer->path, MISMATCH_COMPLAINT);
    checksum_take(&block->input_checksum, CHECKSUM_BACKWARD,
                  flow_tensors(&pass->values) + block->target, 1);
    checksum_verify(&block->input_checksum, block->layer->path, MISMATCH_COMPLAINT);
    if (block->before)
        flow_put(&pass->values, block->target, tensor_view(block->before->at[0]));
}

const struct block_type scaled_block = {forward, backward, .is_reversible = true, .checksums = 2};
