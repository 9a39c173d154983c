/* neap plan. */
#include "planning/plan.h"

#include "output/output.h"
#include "planning/block_list.h"
#include "planning/forecast.h"
#include "planning/refusal.h"

#include <inttypes.h>
#include <math.h>

/* A batch whose step has more kernel calls than this is estimated, not tried. */
enum { MOST_KERNEL_CALLS = 500000 };

/* What takes other settings than the user's to find out. */
struct limits {
    int64_t least_budget, room;
    int64_t largest_batch; /* -1 if the room is not known */
    bool is_estimate;
};

struct search {
    struct recipe recipe;
    struct settings settings;
    struct {
        int64_t batch, bytes;
    } known[2]; /* the user's batch, and twice that */
};

/* The least budget, or under auto any peak that fits. */
static int64_t bytes_at_batch(int64_t batch, void *user) {
    struct search *search = user;
    for (int i = 0; i < COUNT_OF(search->known); i++)
        if (search->known[i].batch == batch)
            return search->known[i].bytes;
    struct forecast forecast;
    search->settings.batch = batch;
    forecast_open(&forecast, search->recipe, &search->settings, false);
    int64_t bytes =
        forecast.plan && forecast.batch == batch ? forecast.plan->peak_bytes : INT64_MAX;
    forecast_close(&forecast);
    return bytes;
}

/* `peak` is that of the search's own batch, under its policy. */
static void find_largest_batch(struct search *search, int64_t peak, int64_t most,
                               struct limits *limits) {
    int64_t batch = search->settings.batch, doubled = bytes_at_batch(2 * batch, search);
    search->known[0].batch = batch;
    search->known[0].bytes = peak;
    search->known[1].batch = 2 * batch;
    search->known[1].bytes = doubled;
    double each = ((double)doubled - (double)peak) / (double)batch;
    double estimate = (double)batch + ((double)limits->room - (double)peak) / each;
    bool is_far = each > 0 && estimate > (double)most;
    limits->largest_batch =
        is_far ? (int64_t)estimate : neap_largest_batch(bytes_at_batch, search, limits->room, most);
    limits->is_estimate = limits->largest_batch >= most;
}

static void print_json(const struct forecast *forecast, const struct limits *limits) {
    const neap_plan *plan = forecast->plan;
    /* Drawing or loading the weights can take more than a small step does. */
    int64_t setting_up = neap_peak_bytes(forecast->ctx, NEAP_MEMORY_WORKING);
    const struct {
        const char *name;
        int64_t value;
    } counts[] = {
        {"peak_bytes", plan->peak_bytes},
        {"min_budget_bytes", limits->least_budget},
        {"working_bytes", plan->working_bytes > setting_up ? plan->working_bytes : setting_up},
        {"weight_bytes", plan->weight_bytes},
        {"gradient_bytes", plan->gradient_bytes},
        {"optimizer_bytes", plan->optimizer_bytes},
        {"activation_bytes", plan->activation_bytes},
        {"workspace_bytes", plan->workspace_bytes},
        {"host_bytes", plan->host_bytes},
        {"disk_bytes", plan->disk_bytes},
        {"read_bytes", plan->read_bytes},
        {"written_bytes", plan->written_bytes},
        {"parameters", neap_parameter_count(forecast->workload.task->model)},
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
    print_blocks_json(forecast->workload.task->model);
    printf("}\n");
}

static void print_bytes(const char *name, int64_t bytes) {
    printf("%-16s%10s\n", name, bytes_figure((double)bytes).text);
}

static void print_exact_bytes(const char *name, int64_t bytes, const char *remark) {
    printf("%-16s%10s  %" PRId64 " bytes%s\n", name, bytes_figure((double)bytes).text, bytes,
           remark);
}

static void print_outside(const neap_plan *plan) {
    if (plan->host_bytes > 0)
        print_exact_bytes("on the host", plan->host_bytes, "");
    if (plan->disk_bytes > 0)
        print_exact_bytes("on disk", plan->disk_bytes, "");
    if (plan->read_bytes + plan->written_bytes > 0)
        printf("%-16s%10s  read and %s written in a step\n", "traffic",
               bytes_figure((double)plan->read_bytes).text,
               bytes_figure((double)plan->written_bytes).text);
}

static void print_text(const struct forecast *forecast, const struct limits *limits,
                       const char *device) {
    const neap_plan *plan = forecast->plan;
    printf("%s\n%s parameters on %s, batch %" PRId64 "\n\n", forecast->workload.description,
           count_figure((double)neap_parameter_count(forecast->workload.task->model)).text, device,
           forecast->batch);
    print_bytes("weights", plan->weight_bytes);
    print_bytes("gradients", plan->gradient_bytes);
    print_bytes("optimizer state", plan->optimizer_bytes);
    print_bytes("activations", plan->activation_bytes);
    print_bytes("workspace", plan->workspace_bytes);
    print_exact_bytes("peak", plan->peak_bytes, plan->fits ? "" : ", which does not fit");
    print_exact_bytes("least budget", limits->least_budget, "");
    print_outside(plan);
    if (limits->largest_batch >= 0)
        printf("%-16s%10" PRId64 "  in %s%s\n", "largest batch", limits->largest_batch,
               bytes_figure((double)limits->room).text, limits->is_estimate ? ", estimated" : "");
    printf("%-16s%5s FLOP  a step, %.1f%% more than with every block stored\n\nBlocks:\n",
           "arithmetic", count_figure(plan->flops).text,
           100 * plan->extra_flops / fmax(plan->flops - plan->extra_flops, 1));
    print_blocks(forecast->workload.task->model);
    if (plan->is_upper_bound)
        printf(
            "\nThere is no GPU here to ask, so the workspace, the peak and the least budget are\n"
            "upper bounds, as is what cuDNN keeps for a recurrent layer. The CUDA context and\n"
            "libraries take more, outside the budget.\n");
}

/* Returns the exit status. */
static int open_plan(struct forecast *forecast, struct recipe recipe,
                     const struct settings *settings, bool finds_least) {
    int status = forecast_open(forecast, recipe, settings, finds_least);
    return status == 0 && !forecast->plan ? failure("%s", neap_message(forecast->ctx)) : status;
}

/* Unless much can leave the arena, the search replays every block, which takes far fewer dry runs
 * than auto and nearly always needs the least. Only the last few examples are then left to auto. */
static int find_limits(struct recipe recipe, const struct settings *settings,
                       struct limits *limits) {
    struct search search = {.recipe = recipe, .settings = *settings};
    bool is_free = settings->memory == MEMORY_AUTO || !is_given(settings, &settings->memory);
    search.settings.memory = is_free ? MEMORY_REVERSE : settings->memory;
    struct forecast forecast;
    int status = open_plan(&forecast, recipe, &search.settings, false);
    neap_plan plan = forecast.plan ? *forecast.plan : (neap_plan){0};
    search.settings.batch = forecast.batch;
    forecast_close(&forecast);
    if (plan.kernel_calls == 0)
        return status;

    int64_t most = search.settings.batch * (2 + MOST_KERNEL_CALLS / plan.kernel_calls);
    bool streams = is_free && limits->least_budget < plan.peak_bytes - plan.peak_bytes / 16;
    struct search automatic = {.recipe = recipe, .settings = search.settings};
    automatic.settings.memory = MEMORY_AUTO;
    if (streams) {
        automatic.settings.budget = NEAP_MIN_BUDGET; /* so that each plan is that for the least */
        find_largest_batch(&automatic, limits->least_budget, most, limits);
        return 0;
    }
    find_largest_batch(&search, plan.peak_bytes, most, limits);
    while (is_free && limits->largest_batch < most && !limits->is_estimate &&
           bytes_at_batch(limits->largest_batch + 1, &automatic) <= limits->room)
        limits->largest_batch++;
    return 0;
}

int print_plan(struct recipe recipe, const struct settings *settings) {
    struct forecast forecast = {0};
    bool is_auto = settings->memory == MEMORY_AUTO;
    int status = open_plan(&forecast, recipe, settings, is_auto);
    struct limits limits = {.room = room_for(forecast.ctx, settings), .largest_batch = -1};
    if (status == 0)
        limits.least_budget =
            is_auto ? forecast.plan->min_budget_bytes : least_budget(recipe, settings);
    if (status == 0 && limits.room > 0)
        status = find_limits(recipe, settings, &limits);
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
