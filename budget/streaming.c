/* Starts from a plan that keeps nothing, and gives what is left of the budget to what is kept. */
#include "budget/streaming.h"

#include "budget/candidates.h"

/* Each try is a dry run, so a long step gets fewer. */
enum { MOST_TRIES = 6, FEWEST_TRIES = 2, KERNEL_CALLS_FOR_ALL_TRIES = 1000000 };

static bool try_paging(const struct planned_work *work, struct paging paging, int64_t limit,
                       struct measurement *found) {
    candidates_apply(&(struct candidates){0}, work->ctx, 0);
    pager_set_paging(work->ctx, paging);
    return measure(work, limit, found);
}

static bool can_anything_leave(const neap_ctx *ctx) {
    return (ctx->pager.gives_homes && pager_has_store(&ctx->pager)) ||
           pager_count(ctx).able_to_leave > 0;
}

static struct paging keeping_nothing(const neap_ctx *ctx, bool is_frugal) {
    struct paging paging =
        can_anything_leave(ctx) ? (struct paging){.is_planned = true} : ALL_RESIDENT;
    paging.is_frugal = is_frugal;
    return paging;
}

int64_t streaming_least_peak(const struct planned_work *work) {
    struct measurement found;
    if (!try_paging(work, keeping_nothing(work->ctx, true), NEAP_MAX_BUDGET, &found))
        return NEAP_MAX_BUDGET;
    int64_t least = found.plan.peak_bytes;
    bool is_lower = can_anything_leave(work->ctx) &&
                    try_paging(work, keeping_nothing(work->ctx, false), least - 1, &found);
    return is_lower ? found.plan.peak_bytes : least;
}

/* The peak rises by about a byte for each byte that is kept, which is how each try corrects the
 * last. Inputs come first, since one that leaves is written as well as read. */
static void keep_what_fits(const struct planned_work *work, int64_t budget, struct paging *best,
                           struct measurement *found) {
    int64_t room = budget & -(int64_t)work->ctx->device->granule, inputs = found->input_bytes;
    int64_t tries = KERNEL_CALLS_FOR_ALL_TRIES / (found->plan.kernel_calls + 1);
    tries = tries < FEWEST_TRIES ? FEWEST_TRIES : tries < MOST_TRIES ? tries : MOST_TRIES;
    int64_t fitting = 0, too_many = INT64_MAX, bytes = room - found->reach;
    for (; tries > 0 && bytes > fitting + room / 128 && found->plan.read_bytes > 0; tries--) {
        struct paging paging = *best;
        paging.kept_input_bytes = bytes < inputs ? bytes : inputs;
        paging.kept_bytes = bytes - paging.kept_input_bytes;
        struct measurement tried;
        if (!try_paging(work, paging, NEAP_MAX_BUDGET, &tried))
            return;
        if (tried.reach > room) {
            too_many = bytes;
        } else {
            fitting = bytes;
            *best = paging;
            *found = tried;
        }
        bytes += room - tried.reach - (tried.reach > room ? room / 128 : 0);
        if (too_many < INT64_MAX && (bytes <= fitting || bytes >= too_many))
            bytes = fitting + (too_many - fitting) / 2;
    }
}

bool streaming_fit(const struct planned_work *work, int64_t budget, struct paging *paging,
                   neap_plan *plan) {
    bool can_leave = can_anything_leave(work->ctx);
    for (int is_frugal = !can_leave; is_frugal <= 1; is_frugal++) {
        struct measurement found = {0};
        *paging = keeping_nothing(work->ctx, is_frugal);
        if (try_paging(work, *paging, budget, &found)) {
            keep_what_fits(work, budget, paging, &found);
            *plan = found.plan;
            return true;
        }
    }
    return false;
}

bool streaming_reserve(neap_ctx *ctx, const neap_plan *plan) {
    struct store *stores = ctx->pager.stores;
    return lacks_values(ctx) || (store_back(ctx, &stores[STORE_HOST], (size_t)plan->host_bytes) &&
                                 store_back(ctx, &stores[STORE_DISK], (size_t)plan->disk_bytes));
}
