/* Runs a job dry, for its figures or its fingerprint. */
#include "budget/measure.h"

#include "autodiff/node.h"
#include "budget/dry_run.h"
#include "layers/tree/tree.h"
#include "tensor/random.h"

static void clear_survey(neap_layer *layer, void *user) {
    layer->survey = (struct survey){0};
}

bool trial_run(const struct job *job, int64_t limit, neap_plan *plan) {
    neap_ctx *ctx = job->ctx;
    if (!is_healthy(ctx))
        return false;
    layer_walk(ctx->tree->root, clear_survey, NULL);
    struct rehearsal rehearsal;
    rehearsal_begin(ctx, &rehearsal, (size_t)limit);
    ctx->tree->is_surveyed = true;
    job->step(job->user);
    ctx->tree->is_surveyed = false;
    plan->flops = rehearsal.dry.flops;
    plan->kernel_calls = rehearsal.dry.kernel_calls;
    if (job->afterwards && is_healthy(ctx))
        job->afterwards(job->user);

    const int64_t *peak = ctx->arena.peak;
    plan->peak_bytes = (int64_t)ctx->arena.held;
    plan->weight_bytes = peak[NEAP_MEMORY_WEIGHTS];
    plan->gradient_bytes = peak[NEAP_MEMORY_GRADIENTS];
    plan->optimizer_bytes = peak[NEAP_MEMORY_OPTIMIZER];
    plan->activation_bytes = peak[NEAP_MEMORY_ACTIVATIONS];
    plan->workspace_bytes = peak[NEAP_MEMORY_WORKSPACE];
    plan->working_bytes = peak[NEAP_MEMORY_WORKING];
    plan->is_upper_bound = rehearsal.dry.real->backend == &absent_gpu_backend;
    discard_gradients(ctx);
    rehearsal_end(ctx, &rehearsal);
    return is_healthy(ctx) && !rehearsal.overflowed && plan->peak_bytes <= limit;
}

static void hash_layer(neap_layer *layer, void *user) {
    uint64_t *hash = user;
    *hash = hash_number(*hash, layer->policy);
    for (int i = 0; i < layer->member_count; i++)
        *hash = hash_number(*hash, needs_gradient(layer->members[i].tensor));
}

uint64_t trial_fingerprint(const struct job *job, neap_work *forward, bool *is_unforeseeable) {
    neap_ctx *ctx = job->ctx;
    struct rehearsal rehearsal;
    rehearsal_begin(ctx, &rehearsal, NEAP_MAX_BUDGET);
    uint64_t *hash = &ctx->arena.history;
    *hash = job->identity;
    for (const struct extent *extent = ctx->arena.top; extent; extent = extent->below)
        *hash = hash_number(*hash, extent->bytes + extent->is_gap);
    layer_walk(ctx->tree->root, hash_layer, hash);
    ctx->tree->forced_policy = NEAP_POLICY_STORE; /* the same under any plan */
    forward(job->user);
    ctx->tree->forced_policy = NEAP_POLICY_INHERIT;
    rehearsal_end(ctx, &rehearsal);
    *is_unforeseeable = rehearsal.is_unforeseeable;
    return *hash;
}
