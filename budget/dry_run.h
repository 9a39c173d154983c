/* Dry runs: work that takes its place in the arena as it stands, but runs no kernels. The dry
 * device takes the place of the real one, and afterwards the context is as it was. */
#ifndef NEAP_BUDGET_DRY_RUN_H
#define NEAP_BUDGET_DRY_RUN_H

#include "backends/dry/dry.h"
#include "tensor/context.h"

struct dry_run {
    struct dry_device dry;
    uint64_t requests; /* a hash of what the arena was asked, which tells shapes apart */
    size_t reach;      /* the highest end of any extent */
    double recomputed_flops;
    bool overflowed;       /* the arena would have passed the limit */
    bool is_unforeseeable; /* the work needs values */

    neap_ctx *ctx;
    struct observer observer;
    struct sandbox sandbox;
    struct page_bookmark bookmark;
    int scope;
    struct arena arena;
    struct frame top_frame;
    void (*on_fault)(neap_ctx *ctx);
};

/* For a healthy context with no layer running. The arena's peaks start afresh, and it may grow to
 * `limit`. dry_run_end must follow. */
void dry_run_begin(neap_ctx *ctx, struct dry_run *run, size_t limit);

/* Clears an error that came from passing the limit, and leaves any other. */
void dry_run_end(neap_ctx *ctx, struct dry_run *run);

/* Clears the error that a dry run has left, of which the real device knows nothing. */
void dry_run_clear_error(neap_ctx *ctx);

/* Has a context that is dry for good refuse what a dry run would. */
bool watch_dry_context(neap_ctx *ctx);

#endif
