/* Sets a workload up in a dry context, and plans it. */
#include "planning/forecast.h"

#include "command.h"

#include <stdlib.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

int forecast_open(struct forecast *forecast, struct recipe recipe, const struct settings *settings,
                  bool finds_least) {
    *forecast = (struct forecast){.ctx = open_context(settings, true)};
    int status = set_up(forecast->ctx, settings, recipe, &forecast->workload);
    if (status != 0 || neap_error(forecast->ctx))
        return status;
    forecast->plan = neap_plan_run(forecast->workload.run, .find_least = finds_least);
    neap_next_batch(forecast->workload.task->training);
    forecast->batch = neap_batch_size(forecast->workload.task->training);
    return 0;
}

void forecast_close(struct forecast *forecast) {
    neap_close(forecast->ctx);
    *forecast = (struct forecast){0};
#ifdef __GLIBC__
    /* A plan records the tape of a stored step, whose freed pages the heap would otherwise keep. */
    malloc_trim(0);
#endif
}

int64_t least_budget(struct recipe recipe, const struct settings *settings) {
    struct settings automatic = *settings;
    automatic.memory = MEMORY_AUTO;
    struct forecast forecast;
    forecast_open(&forecast, recipe, &automatic, true);
    int64_t least = forecast.plan ? forecast.plan->min_budget_bytes : INT64_MAX;
    forecast_close(&forecast);
    return least;
}

int64_t room_for(const neap_ctx *ctx, const struct settings *settings) {
    neap_device_info device = {.size = sizeof device};
    neap_context_device(ctx, &device);
    bool is_capped = settings->budget > 0 &&
                     (device.memory_bytes == 0 || settings->budget < device.memory_bytes);
    return is_capped ? settings->budget : device.memory_bytes;
}
