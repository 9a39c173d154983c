/* The learning rate over time. */
#include "optim/optim.h"

struct schedule schedule_of(const neap_optim_options *options) {
    return (struct schedule){options->warmup_steps, options->cosine_steps,
                             options->final_lr_fraction};
}

int64_t updates_done(const neap_optim *optim) {
    return tracked_get(optim->ctx, &optim->applied) + tracked_get(optim->ctx, &optim->skipped);
}

static double rate_after(const neap_optim *optim, int64_t updates) {
    return optim->options.lr * schedule_factor(schedule_of(&optim->options), updates);
}

double neap_lr(const neap_optim *optim) {
    return optim ? rate_after(optim, updates_done(optim)) : NAN;
}

double last_rate(const neap_optim *optim) {
    return updates_done(optim) > 0 ? rate_after(optim, updates_done(optim) - 1) : NAN;
}

void neap_set_lr(neap_optim *optim, double lr) {
    if (!optim || !is_healthy(optim->ctx))
        return;
    if (lr >= 0 && isfinite(lr))
        optim->options.lr = lr;
    else
        fail(optim->ctx, NEAP_ERROR_ARGUMENT, "lr must be 0 or more and finite, got %g", lr);
}
