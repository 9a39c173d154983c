/* Forecasts: what a run would need with some settings, from a copy of it in a dry context. */
#ifndef NEAP_CLI_PLANNING_FORECAST_H
#define NEAP_CLI_PLANNING_FORECAST_H

#include "training/workload.h"

struct forecast {
    neap_ctx *ctx;
    struct workload workload;
    const neap_plan *plan; /* NULL if the context has an error */
    int64_t batch;         /* which the data may have made smaller than was asked */
};

/* Returns set_up's exit status. Any other trouble is left in the context. The forecast must be
 * closed either way. */
int forecast_open(struct forecast *forecast, struct recipe recipe, const struct settings *settings,
                  bool finds_least);
void forecast_close(struct forecast *forecast);

/* The least --budget with these settings and --memory auto, or INT64_MAX if they do not work. */
int64_t least_budget(struct recipe recipe, const struct settings *settings);

/* What a run has to fit in: its --budget or its device's memory. 0 if neither is known. */
int64_t room_for(const neap_ctx *ctx, const struct settings *settings);

#endif
