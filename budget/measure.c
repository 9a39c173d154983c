/* Runs some work dry, for its figures or its fingerprint. */
#include "budget/measure.h"

#include "autodiff/node.h"
#include "budget/absent_gpu.h"
#include "budget/dry_run.h"
#include "budget/survey.h"
#include "layers/tree/tree.h"
#include "runtime/hash.h"

bool measure(const struct planned_work *work, int64_t limit, struct measurement *measurement) {
    neap_ctx *ctx = work->ctx;
    neap_plan *plan = &measurement->plan;
    if (!is_healthy(ctx) || !surveys_begin(ctx))
        return false;
    struct dry_run dry_run;
    dry_run_begin(ctx, &dry_run, (size_t)limit);
    work->step(work->user);
    surveys_end(ctx);
    plan->flops = dry_run.dry.flops;
    plan->kernel_bytes = dry_run.dry.bytes;
    plan->extra_flops = dry_run.recomputed_flops;
    plan->kernel_calls = dry_run.dry.kernel_calls;
    plan->read_bytes = ctx->pager.traffic.read_bytes;
    plan->written_bytes = ctx->pager.traffic.written_bytes;
    if (work->afterwards && is_healthy(ctx))
        work->afterwards(work->user);

    const int64_t *peak = ctx->arena.peak;
    plan->peak_bytes = (int64_t)ctx->arena.held;
    plan->weight_bytes = peak[NEAP_MEMORY_WEIGHTS];
    plan->gradient_bytes = peak[NEAP_MEMORY_GRADIENTS];
    plan->optimizer_bytes = peak[NEAP_MEMORY_OPTIMIZER];
    plan->activation_bytes = peak[NEAP_MEMORY_ACTIVATIONS];
    plan->workspace_bytes = peak[NEAP_MEMORY_WORKSPACE];
    plan->working_bytes = peak[NEAP_MEMORY_WORKING];
    plan->is_upper_bound = dry_run.dry.real->backend == &absent_gpu_backend;
    const struct store *host = &ctx->pager.stores[STORE_HOST],
                       *disk = &ctx->pager.stores[STORE_DISK];
    plan->host_bytes = (int64_t)host->reach;
    plan->disk_bytes = (int64_t)disk->reach;
    measurement->reach = (int64_t)dry_run.reach;
    measurement->input_bytes =
        host->places.peak[NEAP_MEMORY_ACTIVATIONS] + disk->places.peak[NEAP_MEMORY_ACTIVATIONS];
    discard_gradients(ctx);
    dry_run_end(ctx, &dry_run);
    return is_healthy(ctx) && !dry_run.overflowed && plan->peak_bytes <= limit;
}

static void hash_layer(neap_layer *layer, void *user) {
    uint64_t *hash = user;
    *hash = hash_number(*hash, layer->policy);
    for (int i = 0; i < layer->member_count; i++)
        *hash = hash_number(*hash, needs_gradient(layer->members[i].tensor));
}

uint64_t measure_fingerprint(const struct planned_work *work, neap_work *forward,
                             bool *is_unforeseeable) {
    neap_ctx *ctx = work->ctx;
    struct dry_run dry_run;
    dry_run_begin(ctx, &dry_run, NEAP_MAX_BUDGET);
    pager_set_paging(ctx, ALL_RESIDENT); /* the same under any plan, as is the policy below */
    pager_settle(ctx);
    uint64_t *hash = &dry_run.requests;
    *hash = work->identity;
    for (const struct extent *extent = ctx->arena.top; extent; extent = extent->below)
        *hash = hash_number(*hash, extent->bytes + extent->is_gap);
    layer_walk(tree_of(ctx)->root, hash_layer, hash);
    tree_of(ctx)->forced_policy = NEAP_POLICY_RECOMPUTE;
    forward(work->user);
    tree_of(ctx)->forced_policy = NEAP_POLICY_INHERIT;
    dry_run_end(ctx, &dry_run);
    *is_unforeseeable = dry_run.is_unforeseeable;
    return *hash;
}
