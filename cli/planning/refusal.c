/* The refusal. Each saving that it names is measured, by a forecast with that option. */
#include "planning/refusal.h"

#include "output/output.h"
#include "planning/forecast.h"

#include <inttypes.h>

struct savings {
    FILE *stream;
    struct recipe recipe;
    struct settings settings;
    int64_t least;
    int count;
};

/* `changed` is the savings' settings with the option, whose value is `number` unless that is 0. */
static void try_option(struct savings *savings, const struct settings *changed, const char *option,
                       int64_t number) {
    int64_t least = least_budget(savings->recipe, changed);
    if (least >= savings->least)
        return;
    char text[48];
    (void)snprintf(text, sizeof text, "%s %.0" PRId64, option, number);
    if (savings->count++ == 0)
        (void)fputs("Each of these would lower the least budget:\n", savings->stream);
    (void)fprintf(savings->stream, "  %-24s saves %10s, for %s (%" PRId64 " bytes)\n", text,
                  bytes_figure((double)(savings->least - least)).text,
                  bytes_figure((double)least).text, least);
}

static bool may_change(const struct settings *settings, const void *field) {
    return !settings->resume || option_at(settings, field)->on_resume != RESUME_FIXES;
}

#define TRY(savings, field, value, option, number)                                              \
    do {                                                                                        \
        struct settings changed = (savings)->settings;                                          \
        changed.field = (value);                                                                \
        if (changed.field != (savings)->settings.field && may_change(&changed, &changed.field)) \
            try_option(savings, &changed, option, number);                                      \
    } while (0)

void print_savings(FILE *stream, struct recipe recipe, const struct settings *settings,
                   int64_t least, int64_t chunk_rows) {
    struct savings savings = {stream, recipe, *settings, least, 0};
    int64_t rows = ((settings->chunk_rows ? settings->chunk_rows : chunk_rows) + 3) / 4;
    int64_t batch = (settings->batch + 1) / 2;
    int64_t parts = 2 * settings->accumulate;
    if (!settings->offload)
        TRY(&savings, offload, (const char *){"."}, "--offload DIR", 0);
    TRY(&savings, update_in_backward, true, "--update-in-backward", 0);
    TRY(&savings, optimizer_state, NEAP_STATE_BF16, "--optimizer-state bf16", 0);
    TRY(&savings, optimizer_state, NEAP_STATE_INT8, "--optimizer-state int8", 0);
    TRY(&savings, optimizer, OPTIMIZER_ADAFACTOR, "--optimizer adafactor", 0);
    if (parts <= settings->batch)
        TRY(&savings, accumulate, parts, "--accumulate", parts);
    if (settings->init && !settings->lora && !settings->adapter && !settings->freeze &&
        !settings->unfreeze)
        TRY(&savings, lora, 8, "--lora", 8);
    if ((settings->lora || settings->adapter) && neap_is_pretrained(settings->init))
        TRY(&savings, quantize, NEAP_FORMAT_Q4_K, "--quantize q4_k", 0);
    TRY(&savings, chunk_rows, rows, "--chunk-rows", rows);
    if (batch >= settings->accumulate)
        TRY(&savings, batch, batch, "--batch", batch);
}

static int refuse(struct recipe recipe, const struct settings *settings, int64_t needed,
                  int64_t room, const neap_device_info *device) {
    char limit[96];
    if (room == settings->budget)
        (void)snprintf(limit, sizeof limit, "--budget is %s", bytes_figure((double)room).text);
    else
        (void)snprintf(limit, sizeof limit, "%s has %s of memory", device->name,
                       bytes_figure((double)room).text);
    int64_t least = settings->memory == MEMORY_AUTO ? needed : least_budget(recipe, settings);
    if (least >= needed)
        failure("%s, and the least budget for this run is %" PRId64 " bytes (%s)", limit, needed,
                bytes_figure((double)needed).text);
    else
        failure("%s, and this run needs %" PRId64 " bytes (%s); with --memory auto the least "
                "budget is %" PRId64 " bytes (%s)",
                limit, needed, bytes_figure((double)needed).text, least,
                bytes_figure((double)least).text);
    if (least > room && !is_muted())
        print_savings(stderr, recipe, settings, least, device->chunk_rows);
    return STATUS_FAILURE;
}

int check_memory(struct recipe recipe, const struct settings *settings) {
    struct forecast forecast;
    int status = forecast_open(&forecast, recipe, settings, false);
    /* The real run will meet an error too, unless the step was just too long to plan. */
    bool fits = !forecast.plan || forecast.plan->fits;
    int64_t needed = fits ? 0 : forecast.plan->min_budget_bytes;
    int64_t room = room_for(forecast.ctx, settings);
    neap_device_info device = {.size = sizeof device};
    neap_context_device(forecast.ctx, &device);
    forecast_close(&forecast);
    return fits ? status : refuse(recipe, settings, needed, room, &device);
}
