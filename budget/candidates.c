/* Orders a job's blocks into a ladder of plans, and tries its rungs. */
#include "budget/candidates.h"

#include "layers/tree/policy.h"
#include "layers/tree/tree.h"

#include <stdlib.h>

/* Every rung may need a dry run, so a long step gets fewer rungs, of several blocks each. */
enum { MOST_RUNGS = 32, FEWEST_RUNGS = 4, KERNEL_CALLS_FOR_ALL_RUNGS = 2000000 };

struct ladder_block {
    neap_layer *layer;
    double flops_per_byte;
    int64_t position;
};

static void collect_block(neap_layer *layer, void *user) {
    struct ladder *ladder = user;
    const struct survey *survey = &layer->survey;
    if (survey->policy == NEAP_POLICY_INHERIT || layer_chosen_policy(layer) != NEAP_POLICY_AUTO)
        return;
    int64_t count = ladder->block_count;
    struct ladder_block *blocks =
        host_grow(layer->ctx, ladder->blocks, (size_t)count, sizeof *blocks);
    if (!blocks)
        return;
    double bytes = survey->bytes > 0 ? (double)survey->bytes : 1;
    blocks[count] = (struct ladder_block){layer, survey->flops / bytes, count};
    ladder->blocks = blocks;
    ladder->block_count++;
}

/* Of equal blocks the early ones go first, since backward frees the late ones soonest. */
static int compare_blocks(const void *left, const void *right) {
    const struct ladder_block *a = left, *b = right;
    if (a->flops_per_byte != b->flops_per_byte)
        return a->flops_per_byte < b->flops_per_byte ? -1 : 1;
    return (a->position > b->position) - (a->position < b->position);
}

bool ladder_build(struct ladder *ladder, const struct job *job) {
    neap_ctx *ctx = job->ctx;
    *ladder = (struct ladder){0};
    neap_plan stored = {0};
    ctx->tree->forced_policy = NEAP_POLICY_STORE;
    bool has_run = trial_run(job, NEAP_MAX_BUDGET, &stored);
    ctx->tree->forced_policy = NEAP_POLICY_INHERIT;
    if (!has_run)
        return fail(ctx, NEAP_ERROR_MEMORY, "the step is too large to plan: it takes over 1 PiB");

    layer_walk(ctx->tree->root, collect_block, ladder);
    if (ladder->blocks)
        qsort(ladder->blocks, (size_t)ladder->block_count, sizeof *ladder->blocks, compare_blocks);
    int64_t rungs = KERNEL_CALLS_FOR_ALL_RUNGS / (stored.kernel_calls + 1);
    rungs = rungs < FEWEST_RUNGS ? FEWEST_RUNGS : rungs < MOST_RUNGS ? rungs : MOST_RUNGS;
    ladder->top = (int)(rungs < ladder->block_count ? rungs : ladder->block_count);
    ladder->stored_flops = stored.flops;
    return is_healthy(ctx);
}

void ladder_free(struct ladder *ladder) {
    free(ladder->blocks);
    *ladder = (struct ladder){0};
}

static void plan_to_replay(neap_layer *layer, void *user) {
    layer->is_planned_stored = false;
}

void ladder_apply(const struct ladder *ladder, neap_ctx *ctx, int rung) {
    layer_walk(ctx->tree->root, plan_to_replay, NULL);
    int64_t replayed = rung > 0 ? ladder->block_count * rung / ladder->top : 0;
    for (int64_t i = replayed; i < ladder->block_count; i++)
        ladder->blocks[i].layer->is_planned_stored = true;
}

int ladder_first_fit(const struct ladder *ladder, const struct job *job, int64_t budget,
                     neap_plan *plan) {
    for (int rung = 0; rung <= ladder->top; rung++) {
        ladder_apply(ladder, job->ctx, rung);
        if (trial_run(job, budget, plan)) {
            plan->extra_flops = plan->flops - ladder->stored_flops;
            return rung;
        }
    }
    return -1;
}

/* From the top, so that the dry runs of most rungs end early. */
int64_t ladder_least_peak(const struct ladder *ladder, const struct job *job) {
    int64_t least = NEAP_MAX_BUDGET;
    for (int rung = ladder->top; rung >= 0; rung--) {
        neap_plan plan;
        ladder_apply(ladder, job->ctx, rung);
        if (trial_run(job, least - 1, &plan))
            least = plan.peak_bytes;
    }
    return least;
}
