/* Adds up kernel calls by their sites. */
#include "profile/profile.h"

#include "runtime/context.h"
#include "runtime/observer.h"
#include "tensor/random.h"

#include <stdlib.h>

enum { FIRST_SLOTS = 64 };

/* Rows have their own copies of the layer's and the op's names, which are the user's. */
struct profile {
    struct resource resource;
    struct observer observer;
    neap_ctx *ctx;
    neap_profile_row *rows;
    size_t count;
    size_t *slots, slot_count; /* a hash table of positions in `rows`, counted from 1 */
    size_t latest;             /* likewise, of the last call's row */
    struct profile_rows views[PROFILE_VIEWS]; /* made on demand */
    /* Memory ran out. An error could come in mid-update, so it waits until the profile is read. */
    bool is_incomplete;
};

static void forget_views(struct profile *profile) {
    for (int view = 0; view < PROFILE_VIEWS; view++)
        profile_rows_free(&profile->views[view]);
}

static void clear(struct profile *profile) {
    forget_views(profile);
    for (size_t i = 0; i < profile->count; i++) {
        free((char *)profile->rows[i].layer);
        free((char *)profile->rows[i].op);
    }
    free(profile->rows);
    free(profile->slots);
    profile->rows = NULL;
    profile->slots = NULL;
    profile->count = profile->slot_count = profile->latest = 0;
    profile->is_incomplete = false;
}

static bool is_same_site(const neap_profile_row *a, const neap_profile_row *b) {
    return strcmp(a->layer, b->layer) == 0 && strcmp(a->op, b->op) == 0 &&
           strcmp(a->kernel, b->kernel) == 0 && strcmp(a->phase, b->phase) == 0 &&
           strcmp(a->library, b->library) == 0 && strcmp(a->passed_over, b->passed_over) == 0;
}

/* The site's slot, or the empty one where it belongs. */
static size_t *slot_for(const struct profile *profile, const neap_profile_row *site) {
    uint64_t hash = hash_text(hash_text(hash_text(0, site->layer), site->op), site->kernel);
    for (;; hash++) {
        size_t *slot = &profile->slots[hash & (profile->slot_count - 1)];
        if (!*slot || is_same_site(&profile->rows[*slot - 1], site))
            return slot;
    }
}

static bool grow_slots(struct profile *profile) {
    size_t slot_count = profile->slot_count ? 2 * profile->slot_count : FIRST_SLOTS;
    size_t *slots = calloc(slot_count, sizeof *slots);
    if (!slots)
        return false;
    free(profile->slots);
    profile->slots = slots;
    profile->slot_count = slot_count;
    for (size_t i = 0; i < profile->count; i++)
        *slot_for(profile, &profile->rows[i]) = i + 1;
    return true;
}

/* Returns its position from 1, or 0 on failure. */
static size_t add_row(struct profile *profile, const neap_profile_row *site) {
    neap_profile_row *rows = host_grow(NULL, profile->rows, profile->count, sizeof *rows);
    if (!rows)
        return 0;
    profile->rows = rows;
    char *layer = strdup(site->layer), *op = strdup(site->op);
    if (!layer || !op) {
        free(layer);
        free(op);
        return 0;
    }
    rows[profile->count] = (neap_profile_row){.phase = site->phase,
                                              .layer = layer,
                                              .op = op,
                                              .kernel = site->kernel,
                                              .library = site->library,
                                              .passed_over = site->passed_over};
    return ++profile->count;
}

static double seconds_between(int64_t start, int64_t end) {
    return 1e-9 * (double)(end - start);
}

static void saw_kernel(struct observer *observer, const struct kernel_run *run) {
    struct profile *profile = CONTAINER_OF(observer, struct profile, observer);
    neap_profile_row call = {.phase = run->site.phase,
                             .layer = run->site.layer,
                             .op = run->site.op,
                             .kernel = run->site.kind->name,
                             .calls = 1,
                             .seconds = seconds_between(run->start, run->end),
                             .host_seconds = seconds_between(observer->resumed, run->start),
                             .flops = run->cost.flops,
                             .bytes = run->cost.bytes,
                             .library = run->provider.library,
                             .passed_over = run->provider.passed_over,
                             .tasks = run->tasks};
    forget_views(profile);
    profile->is_incomplete |= 2 * profile->count >= profile->slot_count && !grow_slots(profile);
    if (profile->is_incomplete)
        return;
    size_t *slot = slot_for(profile, &call);
    profile->latest = *slot = *slot ? *slot : add_row(profile, &call);
    profile->is_incomplete = !profile->latest;
    if (profile->latest)
        profile_row_add(&profile->rows[profile->latest - 1], &call);
}

static void profile_destroy(struct resource *resource) {
    struct profile *profile = CONTAINER_OF(resource, struct profile, resource);
    observer_remove(profile->ctx, &profile->observer);
    clear(profile);
    free(profile);
}

static struct profile *profile_of(const neap_ctx *ctx) {
    struct resource *resource = context_find(ctx, profile_destroy);
    return resource ? CONTAINER_OF(resource, struct profile, resource) : NULL;
}

static struct profile *profile_new(neap_ctx *ctx) {
    struct profile *profile = host_allocate(ctx, 1, sizeof *profile);
    if (!profile)
        return NULL;
    profile->ctx = ctx;
    context_own(ctx, &profile->resource, profile_destroy);
    return profile;
}

/* The host's time after the last kernel has no other row to go to. */
static void stop(struct profile *profile) {
    if (!observer_remove(profile->ctx, &profile->observer) || !profile->latest)
        return;
    profile->rows[profile->latest - 1].host_seconds +=
        seconds_between(profile->observer.resumed, clock_nanoseconds());
    forget_views(profile);
}

void neap_set_profiling(neap_ctx *ctx, bool is_on) {
    static const struct observer_type type = {.ran = saw_kernel};
    struct profile *profile = profile_of(ctx);
    if (profile)
        stop(profile);
    else if (is_on && is_healthy(ctx))
        profile = profile_new(ctx);
    if (profile && is_on)
        observer_add(ctx, &profile->observer, &type);
}

void neap_clear_profile(neap_ctx *ctx) {
    struct profile *profile = profile_of(ctx);
    if (!profile)
        return;
    clear(profile);
    profile->observer.resumed = clock_nanoseconds();
}

const neap_profile_row *neap_profile_row_at(neap_ctx *ctx, neap_profile_view view, int64_t index) {
    if ((unsigned)view >= PROFILE_VIEWS)
        fail(ctx, NEAP_ERROR_ARGUMENT, "a profile has no view %d", (int)view);
    struct profile *profile = is_healthy(ctx) ? profile_of(ctx) : NULL;
    if (profile && profile->is_incomplete)
        fail(ctx, NEAP_ERROR_MEMORY, "the profile lacks calls, as the host was out of memory");
    if (!profile || profile->is_incomplete || profile->count == 0)
        return NULL;
    struct profile_rows *rows = &profile->views[view];
    if (!rows->at)
        *rows = profile_view(ctx, profile->rows, profile->count, view);
    return (uint64_t)index < rows->count ? &rows->at[index] : NULL;
}
