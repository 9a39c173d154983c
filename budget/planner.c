/* Chooses a candidate plan for each step, and puts it in force. */
#include "budget/planner.h"

#include "budget/candidates.h"
#include "budget/dry_run.h"
#include "budget/refusal.h"
#include "budget/streaming.h"
#include "budget/survey.h"
#include "layers/tree/tree.h"
#include "runtime/options.h"

#include <stdlib.h>

DEFINE_OPTIONS(plan, NEAP_PLAN_OPTIONS)

enum { REMEMBERED_CHOICES = 16 };

/* A zeroed one recomputes every block. */
struct choice {
    struct candidates candidates;
    int level;
    struct paging paging;
    uint64_t fingerprint;
};

struct planner {
    struct resource resource;
    neap_plan plan;
    bool has_plan;
    struct choice choices[REMEMBERED_CHOICES]; /* a ring */
    uint64_t choice_count;
    struct choice kept;
    bool is_settled; /* training follows `kept`, and makes no dry runs */
    const struct choice *in_force;
};

static void planner_destroy(struct resource *resource) {
    struct planner *planner = CONTAINER_OF(resource, struct planner, resource);
    for (int i = 0; i < REMEMBERED_CHOICES; i++)
        candidates_free(&planner->choices[i].candidates);
    candidates_free(&planner->kept.candidates);
    free(planner);
}

static struct planner *find_planner(const neap_ctx *ctx) {
    struct resource *resource = context_find(ctx, planner_destroy);
    return resource ? CONTAINER_OF(resource, struct planner, resource) : NULL;
}

static struct planner *planner_of(neap_ctx *ctx) {
    struct planner *planner = find_planner(ctx);
    if (planner || !neap_root(ctx))
        return planner;
    planner = host_allocate(ctx, 1, sizeof *planner);
    if (planner) {
        planner->in_force = &planner->kept;
        context_own(ctx, &planner->resource, planner_destroy);
    }
    return planner;
}

static void put_in_force(neap_ctx *ctx, const struct choice *choice) {
    find_planner(ctx)->in_force = choice;
    candidates_apply(&choice->candidates, ctx, choice->level);
    pager_set_paging(ctx, choice->paging);
}

/* A dry context has no addresses to run out of, and an absent GPU's memory is unknown. */
static int64_t room_in(const neap_ctx *ctx) {
    int64_t memory = lacks_values(ctx) ? ctx->device->memory_bytes : (int64_t)ctx->arena.capacity;
    memory = memory > 0 ? memory : NEAP_MAX_BUDGET;
    return ctx->budget < memory ? ctx->budget : memory;
}

static void find_auto(neap_layer *layer, void *found) {
    *(bool *)found |= layer->child_count == 0 && layer_chosen_policy(layer) == NEAP_POLICY_AUTO;
}

static bool uses_auto(const neap_ctx *ctx) {
    bool is_found = false;
    layer_walk(tree_of(ctx)->root, find_auto, &is_found);
    return is_found;
}

struct search {
    const struct planned_work *work;
    struct choice *choice;
    bool may_stream, has_candidates;
};

/* Surveying stores every block, which takes much of the host's time and memory. So it is left out
 * if the weights and state alone would pass the limit. */
static bool may_all_stay(struct search *search, int64_t limit) {
    if (search->may_stream && pager_count(search->work->ctx).all > limit)
        return false;
    if (!search->has_candidates)
        candidates_build(&search->choice->candidates, search->work);
    search->has_candidates = true;
    return is_healthy(search->work->ctx);
}

static int64_t least_peak(struct search *search) {
    int64_t least = search->may_stream ? streaming_least_peak(search->work) : NEAP_MAX_BUDGET;
    return may_all_stay(search, least - 1)
               ? candidates_least_peak(&search->choice->candidates, search->work, least)
               : least;
}

static bool fit(struct search *search, int64_t budget, neap_plan *plan) {
    struct choice *choice = search->choice;
    choice->paging = ALL_RESIDENT;
    choice->level = may_all_stay(search, budget)
                        ? candidates_first_fit(&choice->candidates, search->work, budget, plan)
                        : -1;
    if (choice->level >= 0)
        return true;
    choice->level = choice->candidates.top;
    bool fits = search->may_stream && streaming_fit(search->work, budget, &choice->paging, plan);
    if (fits && search->has_candidates)
        plan->extra_flops = plan->flops - choice->candidates.stored_flops;
    return fits;
}

/* Leaves its plan in the planner. False on an error. */
static bool choose(const struct planned_work *work, int64_t budget, bool finds_least,
                   struct choice *choice) {
    struct planner *planner = find_planner(work->ctx);
    struct search search = {work, choice, uses_auto(work->ctx), false};
    neap_plan plan = {0};
    int64_t least = finds_least ? least_peak(&search) : 0;
    bool fits = least <= budget && fit(&search, budget, &plan);
    if (!fits) {
        least = finds_least ? least : least_peak(&search);
        fit(&search, least, &plan);
    }
    plan.fits = fits;
    plan.min_budget_bytes = least;
    planner->plan = plan;
    planner->has_plan = is_healthy(work->ctx);
    return planner->has_plan;
}

bool planner_read_options(neap_ctx *ctx, const neap_plan_options *given,
                          neap_plan_options *options) {
    return is_healthy(ctx) && read_plan_options(ctx, given, options) &&
           (options->budget == 0 || budget_check(ctx, options->budget));
}

const neap_plan *planner_plan(const struct planned_work *work, const neap_plan_options *options) {
    neap_ctx *ctx = work->ctx;
    if (ctx->frame != &ctx->top_frame || ctx->sandbox)
        fail(ctx, NEAP_ERROR_ARGUMENT, "a plan cannot be made from a layer, a loss or a dry run");
    if (tape_of(ctx)->gradients_held > 0)
        fail(ctx, NEAP_ERROR_ARGUMENT,
             "a plan cannot be made while gradients are waiting: update or zero them first");
    struct planner *planner = is_healthy(ctx) ? planner_of(ctx) : NULL;
    if (!planner)
        return NULL;

    int64_t budget = options->budget ? options->budget : room_in(ctx);
    struct choice choice = {0};
    if (choose(work, budget < NEAP_MAX_BUDGET ? budget : NEAP_MAX_BUDGET, options->find_least,
               &choice) &&
        options->keep && planner->plan.fits && streaming_reserve(ctx, &planner->plan)) {
        candidates_free(&planner->kept.candidates);
        planner->kept = choice;
        planner->is_settled = true;
        planner->in_force = &planner->kept;
    } else {
        candidates_free(&choice.candidates);
    }
    put_in_force(ctx, planner->in_force);
    return neap_last_plan(ctx);
}

const neap_plan *neap_plan_work_with(neap_ctx *ctx, neap_work *step, void *user,
                                     const neap_plan_options *given) {
    neap_plan_options options;
    if (!step)
        fail(ctx, NEAP_ERROR_ARGUMENT, "the function to plan is NULL");
    if (!planner_read_options(ctx, given, &options))
        return NULL;
    return planner_plan(&(struct planned_work){ctx, step, options.afterwards, user, 0}, &options);
}

const neap_plan *neap_last_plan(const neap_ctx *ctx) {
    const struct planner *planner = find_planner(ctx);
    return planner && planner->has_plan ? &planner->plan : NULL;
}

neap_policy neap_planned_policy(const neap_layer *layer) {
    const struct survey *survey = layer && neap_last_plan(layer->ctx) ? survey_of(layer) : NULL;
    return survey ? survey->policy : NEAP_POLICY_INHERIT;
}

/* A step that fails in a dry run is left to run for real with everything recomputed, where it fails
 * again unless the dry run was the cause. Returns whether it may. */
static bool recover_unless_out_of_memory(neap_ctx *ctx) {
    if (ctx->status != NEAP_ERROR_MEMORY)
        dry_run_clear_error(ctx);
    return is_healthy(ctx);
}

static const struct choice *choose_anew(const struct planned_work *work, uint64_t fingerprint) {
    neap_ctx *ctx = work->ctx;
    struct planner *planner = find_planner(ctx);
    struct choice choice = {.fingerprint = fingerprint};
    bool fits = choose(work, room_in(ctx), false, &choice) && planner->plan.fits;
    if (!fits) {
        candidates_free(&choice.candidates);
        choice = (struct choice){.fingerprint = fingerprint};
        if (planner->has_plan)
            refuse_step(work, &planner->plan, room_in(ctx));
    }
    if (fits ? !streaming_reserve(ctx, &planner->plan) : !recover_unless_out_of_memory(ctx)) {
        candidates_free(&choice.candidates);
        return &planner->kept;
    }
    struct choice *slot = &planner->choices[planner->choice_count++ % REMEMBERED_CHOICES];
    candidates_free(&slot->candidates);
    *slot = choice;
    return slot;
}

static const struct choice *choice_for(const struct planned_work *work, neap_work *forward) {
    struct planner *planner = find_planner(work->ctx);
    uint64_t fingerprint = measure_fingerprint(work, forward, &planner->is_settled);
    if (!recover_unless_out_of_memory(work->ctx) || planner->is_settled)
        return &planner->kept;
    for (uint64_t i = 0; i < planner->choice_count && i < REMEMBERED_CHOICES; i++)
        if (planner->choices[i].fingerprint == fingerprint)
            return &planner->choices[i];
    /* A dry backward pass would mark gradients as having arrived, among those that have. */
    return tape_of(work->ctx)->gradients_held == 0 ? choose_anew(work, fingerprint)
                                                   : &planner->kept;
}

void planner_prepare(const struct planned_work *work, neap_work *forward) {
    neap_ctx *ctx = work->ctx;
    if (ctx->sandbox || (ctx->budget == NEAP_NO_BUDGET && !tree_of(ctx)->has_auto) ||
        (find_planner(ctx) && find_planner(ctx)->is_settled))
        return;
    if (uses_auto(ctx) && planner_of(ctx))
        put_in_force(ctx, choice_for(work, forward));
}
