/* The block that adds a branch of some streams to another, chunk by chunk and in place. */
#include "reversible/engine/additive.h"

#include "layers/norm.h"
#include "reversible/engine/pass.h"
#include "reversible/layers/branches.h"
#include "tensor/compute.h"
#include "tensor/storage/narrow.h"

void prepare_streams(struct pass *pass, const struct block *block) {
    flow_unshare(&pass->values, block->target);
    for (int i = 0; i < block_sources(block); i++)
        flow_densify(&pass->values, block->first_source + i);
}

struct chunks plan_stream_chunks(const struct pass *pass, const struct block *block) {
    const struct tensor *streams[NEAP_MAX_PORTS];
    int count = block_sources(block);
    for (int i = 0; i < count; i++)
        streams[i] = pass->values.at[block->first_source + i];
    streams[count] = pass->values.at[block->target];
    return block_plan_chunks(pass, block, streams, count + 1);
}

static bool runs_fused(const struct pass *pass) {
    return pass->ctx->device->keeps_bf16 && pass->frame.precision == NEAP_PRECISION_BF16;
}

/* If the block that runs next reads only the stream that this one adds to, the add's kernel also
 * reads it and takes that block's norm. */
static void offer_values(struct pass *pass, const struct block *block, const struct block *next) {
    const struct tensor *target = pass->values.at[block->target];
    if (!next || !runs_fused(pass) || block->chunks.count > 1 || !target ||
        target->dtype != NEAP_F32 || target->shape.rank == 0 || next->type != &additive_block ||
        next->subtapes || next->signature.inputs != 1 || next->first_source != block->target)
        return;
    struct early_norm *early = pass->next_fresh = host_allocate(pass->ctx, 1, sizeof *early);
    if (early)
        early->x = tensor_adopt(tensor_like(target));
    if (is_healthy(pass->ctx) && early)
        prepare_leading_norm(next->layer, early);
}

static void pass_values_on(struct pass *pass) {
    early_norm_free(pass->fresh);
    pass->fresh = pass->next_fresh;
    pass->next_fresh = NULL;
}

/* Adds one chunk of the branch to the target stream, or in a recomputation takes it out again. */
static void run_chunk(struct pass *pass, const struct block *block, int64_t chunk,
                      bool is_recomputing, struct subtape *subtape, struct flow *gathered) {
    int scope = scope_open(pass->ctx, pass->is_recording);
    struct tensor *inputs[NEAP_MAX_PORTS];
    const struct tensor *results[NEAP_MAX_PORTS], *whole = pass->values.at[block->target];
    for (int i = 0; i < block->signature.inputs; i++)
        inputs[i] = pass->fresh ? chunk_of(&block->chunks, chunk, pass->fresh->x)
                                : stream_values(chunk_of(&block->chunks, chunk,
                                                         pass->values.at[block->first_source + i]));
    const struct tensor *target = chunk_of(&block->chunks, chunk, whole);

    if (block_call(pass, block, chunk, is_recomputing, inputs, subtape, results) &&
        check_branch_output(block->layer, results[0], target)) {
        const struct early_norm *next = pass->next_fresh;
        struct norm_args norm = next ? early_norm_arguments(next) : (struct norm_args){0};
        enum checksum_time time = is_recomputing ? CHECKSUM_BACKWARD : CHECKSUM_FORWARD;
        stream_add(target, results[0],
                   (struct addition){.is_reversal = is_recomputing,
                                     .checksum = checksum_word(&block->input_checksum, time),
                                     .first = target->offset - whole->offset,
                                     .site = {block->layer->path, "the branch's output"},
                                     .values = next ? next->x : NULL,
                                     .norm = &norm});
        if (!is_recomputing)
            pass_add_side_outputs(pass, block, results + 1);
    }
    scope_close(pass->ctx, scope);
}

static void differentiate_chunk(struct pass *pass, const struct block *block, int64_t chunk,
                                struct subtape *subtape, struct flow *gathered) {
    int scope = scope_open(pass->ctx, false);
    const struct tensor *seed = chunk_of(&block->chunks, chunk, pass->gradients.at[block->target]);
    bool adds_in_place = runs_fused(pass) && (block->needs & 1);
    if (adds_in_place)
        subtape_gather_in(subtape, 0,
                          chunk_of(&block->chunks, chunk, pass->gradients.at[block->first_source]));
    block_differentiate(pass, block, chunk, subtape, &seed);
    for (int i = adds_in_place; i < block->signature.inputs; i++)
        tensor_add_into(
            chunk_of(&block->chunks, chunk, pass->gradients.at[block->first_source + i]),
            subtape_input_gradient(subtape, i));
    scope_close(pass->ctx, scope);
}

static const struct chunk_routines routines = {run_chunk, differentiate_chunk};

/* A checksum needs no pass of its own: the adding kernel takes it. */
static void take_sample(const struct pass *pass, const struct block *block,
                        enum checksum_time time) {
    if (block->input_checksum.tolerance > 0)
        checksum_take(&block->input_checksum, time, flow_tensors(&pass->values) + block->target, 1);
}

static void keep_for_backward(struct pass *pass, struct block *block) {
    block_note_inputs(pass, block);
    if (block->policy == NEAP_POLICY_STORE) {
        block_store(pass->ctx, block);
        return;
    }
    block->needs_outputs = true;
    block->input_checksum =
        block_checksum(pass, block, flow_tensors(&pass->values) + block->target, 1);
    take_sample(pass, block, CHECKSUM_FORWARD);
    if (block->policy == NEAP_POLICY_RECOMPUTE)
        block_keep(pass->ctx, &block->before, &(struct flow){1, {pass->values.at[block->target]}});
}

static bool forward(struct pass *pass, struct block *block) {
    block->chunks = plan_stream_chunks(pass, block);
    block->needs = pass->needs >> block->first_source;
    if (pass->is_recording)
        keep_for_backward(pass, block);
    prepare_streams(pass, block);
    offer_values(pass, block, block + 1 < pass->list.blocks + pass->list.count ? block + 1 : NULL);
    bool is_differentiable = block_forward_chunks(pass, block, &routines, NULL);
    pass_values_on(pass);
    pass->needs |= (unsigned)is_differentiable << block->target;
    return is_differentiable;
}

void prepare_gradients(struct pass *pass, const struct block *block) {
    flow_densify(&pass->gradients, block->target);
    for (int i = 0; i < block_sources(block); i++) {
        int source = block->first_source + i;
        const struct port *port = &block->ports[source];
        if (!(block->needs >> i & 1))
            continue;
        if (pass->gradients.at[source])
            flow_unshare(&pass->gradients, source);
        else
            flow_put(&pass->gradients, source, tensor_full(pass->ctx, port->dtype, port->shape, 0));
    }
}

/* One evaluation of the branch serves both its reversal and its gradient. */
static void backward(struct pass *pass, struct block *block) {
    if (!block->subtapes)
        prepare_streams(pass, block);
    prepare_gradients(pass, block);
    if (!block->subtapes)
        offer_values(pass, block,
                     block > pass->list.blocks + pass->first_unwound ? block - 1 : NULL);
    block_backward_chunks(pass, block, &routines, NULL);
    pass_values_on(pass);
    take_sample(pass, block, CHECKSUM_BACKWARD);
    checksum_verify(&block->input_checksum, block->layer->path, MISMATCH_COMPLAINT);
    if (block->before)
        flow_put(&pass->values, block->target, tensor_view(block->before->at[0]));
}

const struct block_type additive_block = {forward, backward, .is_reversible = true, .checksums = 1};
