/* The learning rate over time. */
#include "optim/optim.h"

/* For update `step`, from 1. The first after the warm-up runs at the full rate, as in PyTorch. */
static double rate_factor(const neap_optim_options *options, int64_t step) {
    if (step <= options->warmup_steps)
        return (double)step / (double)options->warmup_steps;
    if (options->cosine_steps == 0)
        return 1;
    int64_t done = step - 1 - options->warmup_steps;
    int64_t length = options->cosine_steps - options->warmup_steps;
    double remaining = done < length ? (1 + cos(M_PI * (double)done / (double)length)) / 2 : 0;
    return options->final_lr_fraction + (1 - options->final_lr_fraction) * remaining;
}

double neap_lr(const neap_optim *optim) {
    if (!optim)
        return NAN;
    return optim->options.lr * rate_factor(&optim->options, optim->applied + optim->skipped + 1);
}

void neap_set_lr(neap_optim *optim, double lr) {
    if (!optim || !is_healthy(optim->ctx))
        return;
    if (lr >= 0 && isfinite(lr))
        optim->options.lr = lr;
    else
        fail(optim->ctx, NEAP_ERROR_ARGUMENT, "lr must be 0 or more and finite, got %g", lr);
}
