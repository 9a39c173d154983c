/* neap plan. */
#include "plan.h"

#include "block_list.h"
#include "forecast.h"
#include "output.h"
#include "refusal.h"

#include <inttypes.h>
#include <math.h>

/* A batch whose step has more kernel calls than this is estimated, not tried. */
enum { MOST_KERNEL_CALLS = 500000, SECOND_POINT = 2 };

/* What takes other settings than the user's to find out. */
struct limits {
    int64_t least_budget, room;
    int64_t largest_batch; /* -1 if the room is not known */
    bool is_estimate;
};

struct search {
    struct recipe recipe;
    struct settings settings;
};

static int64_t least_at_batch(int64_t batch, void *user) {
    struct search *search = user;
    struct forecast forecast;
    search->settings.batch = batch;
    forecast_open(&forecast, search->recipe, &search->settings, true);
    bool exists = forecast.plan && forecast.batch == batch;
    int64_t least = exists ? forecast.plan->min_budget_bytes : INT64_MAX;
    forecast_close(&forecast);
    return least;
}

static void find_largest_batch(struct search search, int64_t kernel_calls, struct limits *limits) {
    int64_t batch = search.settings.batch;
    int64_t most = batch * (SECOND_POINT + MOST_KERNEL_CALLS / (kernel_calls + 1));
    int64_t first = least_at_batch(batch, &search);
    int64_t second = least_at_batch(SECOND_POINT * batch, &search);
    double each = ((double)second - (double)first) / (double)((SECOND_POINT - 1) * batch);
    double estimate = (double)batch + ((double)limits->room - (double)first) / each;
    limits->is_estimate = each > 0 && estimate > (double)most;
    if (!limits->is_estimate)
        limits->largest_batch = neap_largest_batch(least_at_batch, &search, limits->room, most);
    if (limits->is_estimate || limits->largest_batch == most) {
        limits->largest_batch = limits->is_estimate ? (int64_t)estimate : most;
        limits->is_estimate = true;
    }
}

static void print_json(const struct forecast *forecast, const struct limits *limits) {
    const neap_plan *plan = forecast->plan;
    const struct {
        const char *name;
        int64_t value;
    } counts[] = {
        {"peak_bytes", plan->peak_bytes},
        {"min_budget_bytes", limits->least_budget},
        {"working_bytes", plan->working_bytes},
        {"weight_bytes", plan->weight_bytes},
        {"gradient_bytes", plan->gradient_bytes},
        {"optimizer_bytes", plan->optimizer_bytes},
        {"activation_bytes", plan->activation_bytes},
        {"workspace_bytes", plan->workspace_bytes},
        {"parameters", neap_parameter_count(forecast->workload.root)},
    };
    for (int i = 0; i < COUNT_OF(counts); i++)
        printf("%s\"%s\": %" PRId64, i == 0 ? "{" : ", ", counts[i].name, counts[i].value);
    printf(", \"flops\": %.0f, \"extra_flops\": %.0f, \"fits\": %s, \"upper_bound\": %s",
           plan->flops, plan->extra_flops, plan->fits ? "true" : "false",
           plan->is_upper_bound ? "true" : "false");
    if (limits->largest_batch >= 0)
        printf(", \"largest_batch\": %" PRId64 ", \"largest_batch_is_estimate\": %s",
               limits->largest_batch, limits->is_estimate ? "true" : "false");
    printf(", \"blocks\": ");
    print_blocks_json(forecast->workload.root);
    printf("}\n");
}

static void print_bytes(const char *name, int64_t bytes) {
    printf("%-16s%10s\n", name, bytes_figure((double)bytes).text);
}

static void print_exact_bytes(const char *name, int64_t bytes, const char *remark) {
    printf("%-16s%10s  %" PRId64 " bytes%s\n", name, bytes_figure((double)bytes).text, bytes,
           remark);
}

static void print_text(const struct forecast *forecast, const struct limits *limits,
                       const char *device) {
    const neap_plan *plan = forecast->plan;
    printf("%s\n%s parameters on %s, batch %" PRId64 "\n\n", forecast->workload.description,
           count_figure((double)neap_parameter_count(forecast->workload.root)).text, device,
           forecast->batch);
    print_bytes("weights", plan->weight_bytes);
    print_bytes("gradients", plan->gradient_bytes);
    print_bytes("optimizer state", plan->optimizer_bytes);
    print_bytes("activations", plan->activation_bytes);
    print_bytes("workspace", plan->workspace_bytes);
    print_exact_bytes("peak", plan->peak_bytes, plan->fits ? "" : ", which does not fit");
    print_exact_bytes("least budget", limits->least_budget, "");
    if (limits->largest_batch >= 0)
        printf("%-16s%10" PRId64 "  in %s%s\n", "largest batch", limits->largest_batch,
               bytes_figure((double)limits->room).text, limits->is_estimate ? ", estimated" : "");
    printf("%-16s%5s FLOP  a step, %.1f%% more than with every block stored\n\nBlocks:\n",
           "arithmetic", count_figure(plan->flops).text,
           100 * plan->extra_flops / fmax(plan->flops - plan->extra_flops, 1));
    print_blocks(forecast->workload.root);
    if (plan->is_upper_bound)
        printf(
            "\nThere is no GPU here to ask, so the workspace, the peak and the least budget are\n"
            "upper bounds, as is what cuDNN keeps for a recurrent layer. The CUDA context and\n"
            "libraries take more, outside the budget.\n");
}

/* The other forecasts come first, since only one can be open. */
static int find_limits(struct recipe recipe, const struct settings *settings,
                       struct limits *limits) {
    struct search search = {recipe, *settings};
    search.settings.memory = MEMORY_AUTO;
    struct forecast forecast;
    int status = forecast_open(&forecast, recipe, &search.settings, true);
    if (!forecast.plan) {
        status = status ? status : failure("%s", neap_message(forecast.ctx));
        forecast_close(&forecast);
        return status;
    }
    *limits = (struct limits){.least_budget = forecast.plan->min_budget_bytes,
                              .room = room_for(forecast.ctx, settings),
                              .largest_batch = -1};
    int64_t kernel_calls = forecast.plan->kernel_calls;
    search.settings.batch = forecast.batch;
    forecast_close(&forecast);
    if (is_given(settings, &settings->memory))
        search.settings.memory = settings->memory;
    if (limits->room > 0 && kernel_calls > 0)
        find_largest_batch(search, kernel_calls, limits);
    return 0;
}

int print_plan(struct recipe recipe, const struct settings *settings) {
    struct limits limits;
    struct forecast forecast = {0};
    int status = find_limits(recipe, settings, &limits);
    if (status == 0)
        status = forecast_open(&forecast, recipe, settings, false);
    if (status == 0 && !forecast.plan)
        status = failure("%s", neap_message(forecast.ctx));
    neap_device_info device = {.size = sizeof device};
    neap_context_device(forecast.ctx, &device);
    if (status == 0 && settings->json)
        print_json(&forecast, &limits);
    else if (status == 0)
        print_text(&forecast, &limits, device.name);
    forecast_close(&forecast);
    if (status == 0 && !settings->json && limits.room > 0 && limits.least_budget > limits.room) {
        putchar('\n');
        print_savings(stdout, recipe, settings, limits.least_budget, device.chunk_rows);
    }
    return status;
}
