/* What the kinds of block share. */
#include "reversible/engine/block.h"

#include "autodiff/backward.h"
#include "layers/sequence/cache.h"
#include "layers/sequence/carry.h"
#include "layers/sequential.h"
#include "reversible/engine/pass.h"
#include "reversible/engine/turns.h"
#include "tensor/compute.h"
#include "tensor/storage/narrow.h"
#include "tensor/view.h"

#include <stdlib.h>

void visit_begin(struct visit *visit, const struct pass *pass, const struct block *block,
                 int64_t chunk, bool is_recomputing) {
    neap_ctx *ctx = pass->ctx;
    frame_enter(ctx, &visit->frame, &pass->frame);
    visit->frame.path = block->layer->path;
    visit->frame.key = block->placement.key;
    visit->frame.window = chunk_window(&block->chunks, chunk, pass->frame.window);
    visit->frame.carry = pass->carry;
    visit->frame.early_norm = pass->fresh;
    visit->frame.lost_bits = block->lost;
    if (pass->carry) {
        pass->carry->first = chunk_first_step(&block->chunks, chunk);
        pass->carry->steps = block->chunks.total;
    }
    visit->frame.recomputing |= is_recomputing;
    visit->outer_horizon = ctx->horizon;
    if (is_recomputing)
        ctx->horizon = pass->time;
}

void visit_end(const struct visit *visit, neap_ctx *ctx) {
    ctx->horizon = visit->outer_horizon;
    frame_leave(ctx);
}

/* Every policy records the call, which tells whether it needs a gradient and refuses the same
 * mistakes. Those that recompute it just free the recording at once. */
bool block_forward_chunks(struct pass *pass, struct block *block,
                          const struct chunk_routines *routines, struct flow *gathered) {
    int64_t each = block->chunks.per_sequence;
    struct carry carry = {0};
    pass->carry = each ? &carry : NULL;
    struct weight_cache weights = {0};
    if (block->chunks.count > 1)
        weight_cache_open_for_block(pass->ctx, &weights);
    bool is_differentiable = false;
    for (int64_t i = 0; i < block->chunks.count && is_healthy(pass->ctx); i++) {
        if (each && i % each == 0)
            carry_clear(&carry);
        struct subtape passing, *subtape = block->subtapes ? &block->subtapes[i] : &passing;
        routines->run(pass, block, i, false, subtape, gathered);
        is_differentiable |= subtape->root != NULL;
        if (!block->subtapes)
            subtape_free(subtape);
    }
    block->appends = carry.count;
    weight_cache_close(pass->ctx, &weights);
    carry_clear(&carry);
    pass->carry = NULL;
    return is_differentiable;
}

/* Runs each chunk from `first` to `last` only as far as its last append. */
static void refill_carry(struct pass *pass, const struct block *block,
                         const struct chunk_routines *routines, int64_t first, int64_t last) {
    carry_clear(pass->carry);
    pass->carry->stops_after = block->appends;
    for (int64_t i = first; block->appends > 0 && i <= last && is_healthy(pass->ctx); i++) {
        struct subtape unused;
        routines->run(pass, block, i, true, &unused, NULL);
        carry_resume(pass->carry, pass->ctx);
        subtape_free(&unused);
    }
    pass->carry->stops_after = 0;
}

void block_backward_chunks(struct pass *pass, const struct block *block,
                           const struct chunk_routines *routines, struct flow *gathered) {
    int64_t each = block->chunks.per_sequence, count = block->chunks.count;
    struct carry carry = {0};
    pass->carry = each ? &carry : NULL;
    struct weight_cache weights = {0};
    if (block->chunks.count > 1)
        weight_cache_open_for_block(pass->ctx, &weights);
    for (int64_t done = 0; done < count && is_healthy(pass->ctx); done++) {
        int64_t i = each ? count - 1 - done : done;
        struct subtape recomputed, *subtape = block->subtapes ? &block->subtapes[i] : &recomputed;
        if (!block->subtapes && each && done % each == 0)
            refill_carry(pass, block, routines, i + 1 - each, i - 1);
        if (!block->subtapes)
            routines->run(pass, block, i, true, subtape, gathered);
        routines->differentiate(pass, block, i, subtape, gathered);
        subtape_free(subtape);
    }
    weight_cache_close(pass->ctx, &weights);
    carry_clear(&carry);
    pass->carry = NULL;
}

void block_store(neap_ctx *ctx, struct block *block) {
    block->subtapes = host_allocate(ctx, (size_t)block->chunks.count, sizeof *block->subtapes);
}

struct tensor *block_side(const struct pass *pass, const struct block *block, int side,
                          const struct tensor *whole) {
    if (!whole || side >= pass->step_inputs)
        return tensor_view(whole);
    return tensor_select(whole, block->placement.step);
}

static struct tensor *side_input(const struct pass *pass, const struct block *block, int index) {
    int side = (int)block->placement.sides[index];
    return side >= 0 ? block_side(pass, block, side, pass->sides.at[side]) : NULL;
}

struct chunks block_plan_chunks(const struct pass *pass, const struct block *block,
                                const struct tensor *const *tensors, int count) {
    /* Nobody knows how the chunks of side outputs would combine. */
    if (count == 0 || block->signature.side_outputs > 0)
        return ONE_CHUNK;
    const struct tensor *sides[NEAP_MAX_PORTS];
    for (int i = 0; i < block->placement.side_count; i++)
        sides[i] = side_input(pass, block, i);
    bool is_stepwise =
        layer_is_stepwise(block->layer, block->signature) && !is_cached_call(pass->ctx);
    return chunks_plan(block->signature.independent, is_stepwise, block->placement.chunk_rows,
                       tensors, count, sides, block->placement.side_count);
}

int block_add_sides(const struct pass *pass, const struct block *block, int64_t chunk,
                    struct tensor *tensors[NEAP_MAX_PORTS], int count) {
    for (int i = 0; i < block->placement.side_count; i++) {
        struct tensor *whole = side_input(pass, block, i);
        if (child_has_room(block->layer, count, whole != NULL))
            tensors[count++] = chunk_of_side(&block->chunks, chunk, whole);
        tensor_release(whole);
    }
    return count;
}

bool block_call(const struct pass *pass, const struct block *block, int64_t chunk,
                bool is_recomputing, struct tensor *inputs[NEAP_MAX_PORTS], struct subtape *subtape,
                const struct tensor *results[NEAP_MAX_PORTS]) {
    neap_ctx *ctx = pass->ctx;
    int own = block->signature.inputs, count = block_add_sides(pass, block, chunk, inputs, own);
    int result_count = block->signature.outputs + block->signature.side_outputs;
    neap_tensor handles[NEAP_MAX_PORTS] = {0}, outputs[NEAP_MAX_PORTS] = {0};
    bool wanted[NEAP_MAX_PORTS];
    for (int i = 0; i < count; i++) {
        handles[i] = handle_of(inputs[i]);
        wanted[i] =
            inputs[i] && (i < own ? block->needs >> i & 1
                                  : pass->side_needs >> block->placement.sides[i - own] & 1);
    }

    struct visit visit;
    visit_begin(&visit, pass, block, chunk, is_recomputing);
    subtape_begin(ctx, subtape, inputs, wanted, count);
    if (!block->forward)
        neap_call_many(block->layer, handles, count, outputs, result_count);
    else if (is_healthy(ctx))
        block->forward(block->layer, handles, count, outputs);
    if (pass->carry)
        carry_end_call(pass->carry, ctx);
    for (int i = 0; i < result_count; i++) {
        if (outputs[i].ctx != ctx)
            fail(ctx, NEAP_ERROR_HANDLE, "%s did not set output %d", block->layer->type->name, i);
        results[i] = is_healthy(ctx) ? resolve(outputs[i], "a block") : NULL;
        if (block->type != &additive_block || i > 0) /* only a stream's add takes it narrow */
            results[i] = read_if_narrow(results[i]);
    }
    subtape_end(ctx, subtape, results, pass->is_recording ? result_count : 0);
    visit_end(&visit, ctx);
    return is_healthy(ctx);
}

void block_give_side(struct pass *pass, const struct block *block, int64_t chunk, int side,
                     const struct tensor *gradient) {
    if (!gradient || side >= block->placement.side_count || block->placement.sides[side] < 0)
        return;
    int index = (int)block->placement.sides[side];
    struct tensor *own =
        block_side(pass, block, index, accumulator(pass->node, pass->input_count + index));
    struct tensor *part = chunk_of_side(&block->chunks, chunk, own);
    tensor_add_into(part, gradient);
    tensor_release(part); /* or the accumulator would look shared, and be copied */
    tensor_release(own);
}

void block_differentiate(struct pass *pass, const struct block *block, int64_t chunk,
                         struct subtape *subtape, const struct tensor *const *gradients) {
    struct signature signature = block->signature;
    const struct tensor *seeds[NEAP_MAX_PORTS];
    for (int i = 0; i < signature.outputs; i++)
        seeds[i] = gradients[i];
    for (int i = 0; i < signature.side_outputs; i++)
        seeds[signature.outputs + i] = pass_side_gradient(pass, i);
    subtape_backward(subtape, seeds);
    for (int i = 0; i < block->placement.side_count; i++)
        block_give_side(pass, block, chunk, i,
                        subtape_input_gradient(subtape, signature.inputs + i));
}

void block_note_inputs(const struct pass *pass, struct block *block) {
    block->width = pass->values.count;
    block->ports =
        host_allocate(pass->ctx, (size_t)block->width + (size_t)block->signature.side_outputs,
                      sizeof *block->ports);
    for (int i = 0; is_healthy(pass->ctx) && i < block->width; i++)
        block->ports[i] =
            (struct port){.dtype = pass->values.at[i]->dtype, .shape = pass->values.at[i]->shape};
}

struct block_checksum block_checksum(const struct pass *pass, const struct block *block,
                                     const struct tensor *const *tensors, int count) {
    double tolerance = block->own_tolerance + block->drift;
    for (int i = 0; i < count; i++)
        if (tensors[i]->dtype == NEAP_F64)
            tolerance = fmax(tolerance, F64_TOLERANCE);
    return checksum_open(pass->checksums, block->first_checksum, tolerance, count);
}

void block_keep(neap_ctx *ctx, struct flow **kept, const struct flow *values) {
    *kept = host_allocate(ctx, 1, sizeof **kept);
    if (*kept)
        flow_copy(*kept, values);
}

void block_keep_lost_bits(neap_ctx *ctx, struct block *block) {
    block->lost = host_allocate(ctx, 1, sizeof *block->lost);
    if (block->lost)
        block->lost->is_filling = true;
}

static void release_kept(struct flow **kept) {
    if (*kept)
        flow_clear(*kept);
    free(*kept);
    *kept = NULL;
}

void block_release(struct block *block) {
    for (int64_t i = 0; block->subtapes && i < block->chunks.count; i++)
        subtape_free(&block->subtapes[i]);
    for (int64_t i = 0; block->products && i < 2 * block->chunks.count; i++)
        tensor_release(block->products[i]);
    if (block->lost)
        lost_bits_clear(block->lost);
    free(block->lost);
    free(block->products);
    block->lost = NULL;
    block->products = NULL;
    free(block->subtapes);
    free(block->ports);
    block->subtapes = NULL;
    block->ports = NULL;
    discharge_inputs(block);
    release_kept(&block->before);
    release_kept(&block->after);
    checksum_close(&block->input_checksum);
    checksum_close(&block->output_checksum);
}
