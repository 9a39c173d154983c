/* Orders the blocks into candidate plans, and tries those. */
#include "budget/candidates.h"

#include "budget/survey.h"
#include "layers/tree/tree.h"

#include <stdlib.h>

/* Every level may need a dry run, so a long step gets fewer levels, of several blocks each. */
enum { MOST_LEVELS = 32, FEWEST_LEVELS = 4, KERNEL_CALLS_FOR_ALL_LEVELS = 2000000 };

struct candidate_block {
    neap_layer *layer;
    double flops_per_byte;
    int64_t position;
};

static void collect_block(neap_layer *layer, void *user) {
    struct candidates *candidates = user;
    const struct survey *survey = survey_of(layer);
    if (!survey || survey->policy == NEAP_POLICY_INHERIT ||
        layer_chosen_policy(layer) != NEAP_POLICY_AUTO)
        return;
    int64_t count = candidates->block_count;
    struct candidate_block *blocks =
        host_grow(layer->ctx, candidates->blocks, (size_t)count, sizeof *blocks);
    if (!blocks)
        return;
    double bytes = survey->bytes > 0 ? (double)survey->bytes : 1;
    blocks[count] = (struct candidate_block){layer, survey->flops / bytes, count};
    candidates->blocks = blocks;
    candidates->block_count++;
}

/* Of equal blocks the early ones go first, since backward frees the late ones soonest. */
static int compare_blocks(const void *left, const void *right) {
    const struct candidate_block *a = left, *b = right;
    if (a->flops_per_byte != b->flops_per_byte)
        return a->flops_per_byte < b->flops_per_byte ? -1 : 1;
    return (a->position > b->position) - (a->position < b->position);
}

bool candidates_build(struct candidates *candidates, const struct planned_work *work) {
    neap_ctx *ctx = work->ctx;
    *candidates = (struct candidates){0};
    struct measurement stored = {0};
    pager_set_paging(ctx, ALL_RESIDENT);
    tree_of(ctx)->forced_policy = NEAP_POLICY_STORE;
    bool has_run = measure(work, NEAP_MAX_BUDGET, &stored);
    tree_of(ctx)->forced_policy = NEAP_POLICY_INHERIT;
    if (!has_run)
        return fail(ctx, NEAP_ERROR_MEMORY, "the step is too large to plan: it takes over 1 PiB");

    layer_walk(tree_of(ctx)->root, collect_block, candidates);
    if (candidates->blocks)
        qsort(candidates->blocks, (size_t)candidates->block_count, sizeof *candidates->blocks,
              compare_blocks);
    int64_t levels = KERNEL_CALLS_FOR_ALL_LEVELS / (stored.plan.kernel_calls + 1);
    levels = levels < FEWEST_LEVELS ? FEWEST_LEVELS : levels < MOST_LEVELS ? levels : MOST_LEVELS;
    candidates->top = (int)(levels < candidates->block_count ? levels : candidates->block_count);
    candidates->stored_flops = stored.plan.flops;
    return is_healthy(ctx);
}

void candidates_free(struct candidates *candidates) {
    free(candidates->blocks);
    *candidates = (struct candidates){0};
}

static void plan_to_recompute(neap_layer *layer, void *user) {
    struct survey *survey = survey_of(layer);
    if (survey)
        survey->is_stored = false;
}

void candidates_apply(const struct candidates *candidates, neap_ctx *ctx, int level) {
    layer_walk(tree_of(ctx)->root, plan_to_recompute, NULL);
    int64_t recomputed = level > 0 ? candidates->block_count * level / candidates->top : 0;
    for (int64_t i = recomputed; i < candidates->block_count; i++)
        survey_of(candidates->blocks[i].layer)->is_stored = true;
}

int candidates_first_fit(const struct candidates *candidates, const struct planned_work *work,
                         int64_t budget, neap_plan *plan) {
    pager_set_paging(work->ctx, ALL_RESIDENT);
    for (int level = 0; level <= candidates->top; level++) {
        candidates_apply(candidates, work->ctx, level);
        struct measurement found = {0};
        if (measure(work, budget, &found)) {
            *plan = found.plan;
            plan->extra_flops = plan->flops - candidates->stored_flops;
            return level;
        }
    }
    return -1;
}

/* From the top, so that the dry runs of most levels end early. */
int64_t candidates_least_peak(const struct candidates *candidates, const struct planned_work *work,
                              int64_t least) {
    pager_set_paging(work->ctx, ALL_RESIDENT);
    for (int level = candidates->top; level >= 0; level--) {
        struct measurement found;
        candidates_apply(candidates, work->ctx, level);
        if (measure(work, least - 1, &found))
            least = found.plan.peak_bytes;
    }
    return least;
}
