/* Layers that are marked as blocks. A call of one is a pass without streams, whose only block runs
 * the layer chunk by chunk and gathers the outputs. */
#include "reversible/engine/block.h"

#include "reversible/engine/pass.h"
#include "runtime/options.h"
#include "tensor/compute.h"
#include "tensor/view.h"

#include <inttypes.h>

DEFINE_OPTIONS(block, NEAP_BLOCK_OPTIONS)

/* `leading`, followed by the axes of `shape` from `first` on. */
static neap_shape join_axes(neap_shape leading, neap_shape shape, int first) {
    for (int axis = first; axis < shape.rank; axis++)
        leading.dims[leading.rank++] = shape.dims[axis];
    return leading;
}

/* The axes that the chunks divide. */
static neap_shape divided_axes(const struct block *block, neap_shape input) {
    bool cuts_rows = block->chunks.unit == NEAP_INDEPENDENT_ROWS || block->chunks.per_sequence;
    return shape_leading(input, cuts_rows ? input.rank - 1 : 1);
}

/* A chunk's part of a dense tensor that leads with the divided axes. */
static struct tensor *part_of(const struct block *block, int64_t chunk, neap_shape divided,
                              const struct tensor *x) {
    struct chunks chunks = block->chunks;
    if (!x || chunks.count == 1 || chunks.per_sequence)
        return chunk_of(&chunks, chunk, x);
    chunks.unit = NEAP_INDEPENDENT_EXAMPLES;
    neap_shape flat = join_axes(NEAP_SHAPE(chunks.total), x->shape, divided.rank);
    return chunk_of(&chunks, chunk, tensor_reshape(x, flat));
}

/* Room for all the chunks of an output, given one. */
static struct tensor *new_output(const struct block *block, neap_shape divided,
                                 const struct tensor *part) {
    int own = block->chunks.per_sequence ? divided.rank : 1;
    if (divided.rank + part->shape.rank - own <= NEAP_MAX_RANK)
        return tensor_new(part->ctx, part->dtype, join_axes(divided, part->shape, own));
    fail(part->ctx, NEAP_ERROR_SHAPE, "the output would have more than %d axes", NEAP_MAX_RANK);
    return NULL;
}

static void gather_output(const struct block *block, int64_t chunk, neap_shape divided,
                          struct flow *outputs, int index, const struct tensor *part) {
    if (chunk == 0)
        flow_put(outputs, index,
                 block->chunks.count == 1 ? tensor_view(part) : new_output(block, divided, part));
    struct tensor *place = part_of(block, chunk, divided, outputs->at[index]);
    if (!place || block->chunks.count == 1)
        return;
    if (place->dtype == part->dtype && shape_equal(place->shape, part->shape))
        tensor_copy_into(place, part);
    else
        fail(part->ctx, NEAP_ERROR_SHAPE,
             "the layer declares independence, so a chunk must give %s %s, but one gave %s %s",
             neap_dtype_name(place->dtype), SHAPE_TEXT(place->shape), neap_dtype_name(part->dtype),
             SHAPE_TEXT(part->shape));
}

static void run_chunk(struct pass *pass, const struct block *block, int64_t chunk,
                      bool is_recomputing, struct subtape *subtape, struct flow *gathered) {
    int scope = scope_open(pass->ctx, pass->is_recording), count = block->signature.outputs;
    struct tensor *inputs[NEAP_MAX_PORTS];
    const struct tensor *results[NEAP_MAX_PORTS];
    for (int i = 0; i < pass->values.count; i++)
        inputs[i] = chunk_of(&block->chunks, chunk, pass->values.at[i]);
    if (block_call(pass, block, chunk, is_recomputing, inputs, subtape, results)) {
        checksum_take(&block->output_checksum,
                      is_recomputing ? CHECKSUM_BACKWARD : CHECKSUM_FORWARD, results, count);
        for (int i = 0; !is_recomputing && i < count; i++)
            gather_output(block, chunk, divided_axes(block, pass->values.at[0]->shape), gathered, i,
                          results[i]);
        if (!is_recomputing)
            pass_add_side_outputs(pass, block, results + count);
    }
    scope_close(pass->ctx, scope);
}

static void differentiate_chunk(struct pass *pass, const struct block *block, int64_t chunk,
                                struct subtape *subtape, struct flow *gathered) {
    int scope = scope_open(pass->ctx, false);
    neap_shape divided = divided_axes(block, block->ports[0].shape);
    const struct tensor *seeds[NEAP_MAX_PORTS];
    for (int i = 0; i < pass->gradients.count; i++)
        seeds[i] = part_of(block, chunk, divided, pass->gradients.at[i]);
    block_differentiate(pass, block, chunk, subtape, seeds);
    for (int i = 0; i < block->width; i++) {
        const struct tensor *gradient = subtape_input_gradient(subtape, i);
        const struct port *port = &block->ports[i];
        if (block->chunks.count == 1) {
            flow_put(gathered, i, tensor_view(gradient));
            continue;
        }
        if (gradient && !gathered->at[i])
            flow_put(gathered, i, tensor_full(pass->ctx, port->dtype, port->shape, 0));
        struct tensor *place = chunk_of(&block->chunks, chunk, gathered->at[i]);
        if (!gradient)
            tensor_fill(place, 0);
        else if (place)
            tensor_copy_into(place,
                             gradient->buffer == place->buffer ? tensor_copy(gradient) : gradient);
    }
    scope_close(pass->ctx, scope);
}

static const struct chunk_routines routines = {run_chunk, differentiate_chunk};

static void keep_for_backward(struct pass *pass, struct block *block) {
    block_note_inputs(pass, block);
    if (block->policy == NEAP_POLICY_STORE) {
        block_store(pass->ctx, block);
        return;
    }
    block_keep(pass->ctx, &block->before, &pass->values);
    block->output_checksum = checksum_open(pass->checksums, block->first_checksum, 0, 0);
}

static bool forward(struct pass *pass, struct block *block) {
    block->chunks = block_plan_chunks(pass, block, flow_tensors(&pass->values), pass->values.count);
    block->needs = pass->needs;
    for (int i = 0; block->chunks.count > 1 && i < pass->values.count; i++)
        flow_densify(&pass->values, i);
    if (pass->is_recording)
        keep_for_backward(pass, block);

    struct flow outputs = {.count = block->signature.outputs};
    bool is_differentiable = block_forward_chunks(pass, block, &routines, &outputs);
    flow_clear(&pass->values);
    pass->values = outputs;
    return is_differentiable;
}

/* A chunk of a sequence is done with its output's gradient, which its input's can then replace. */
static bool can_reuse_gradient(const struct pass *pass, const struct block *block) {
    const struct tensor *gradient = pass->gradients.at[0];
    return block->chunks.per_sequence && (block->needs & 1) && gradient &&
           tensor_is_exclusive(gradient) && gradient->dtype == block->ports[0].dtype &&
           shape_equal(gradient->shape, block->ports[0].shape);
}

static void backward(struct pass *pass, struct block *block) {
    if (block->before)
        flow_copy(&pass->values, block->before);
    for (int i = 0; block->chunks.count > 1 && i < pass->gradients.count; i++)
        flow_densify(&pass->gradients, i);

    struct flow gathered = {.count = block->width};
    if (can_reuse_gradient(pass, block))
        flow_put(&gathered, 0, tensor_view(pass->gradients.at[0]));
    block_backward_chunks(pass, block, &routines, &gathered);
    checksum_verify(&block->output_checksum, block->layer->path, MISMATCH_COMPLAINT);
    flow_clear(&pass->gradients);
    pass->gradients = gathered;
}

const struct block_type marked_block = {forward, backward, .checksums = 2};

/* Streams and carries come from another block, which this call is then part of. */
static void run_as_block(neap_layer *layer, const neap_tensor *inputs, int count,
                         neap_tensor *outputs) {
    if (has_streams(inputs, count) || layer->ctx->frame->carry) {
        layer->type->forward(layer, inputs, count, outputs);
        return;
    }
    int64_t rows = layer->wrapper.option ? layer->wrapper.option : layer->ctx->device->chunk_rows;
    pass_run(&(struct stack_call){.layers = &layer, .layer_count = 1, .chunk_rows = rows}, inputs,
             count, outputs);
}

neap_layer *neap_mark_block_with(neap_layer *layer, const neap_block_options *given) {
    neap_ctx *ctx = layer_healthy_context(layer);
    neap_block_options options;
    if (!ctx || !read_block_options(ctx, given, &options))
        return NULL;
    if (!layer->type->forward)
        fail_at(ctx, layer->path, NEAP_ERROR_ARGUMENT, "a %s cannot be called, so it is no block",
                layer->type->name);
    if (options.chunk_rows < 0)
        fail_at(ctx, layer->path, NEAP_ERROR_ARGUMENT,
                "chunk_rows cannot be negative, got %" PRId64, options.chunk_rows);
    if (!is_healthy(ctx))
        return NULL;
    layer->wrapper = (struct wrapper){run_as_block, options.chunk_rows};
    return layer;
}
