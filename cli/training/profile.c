/* Profiles a run's steps. The first also fills caches and maps memory, so it counts only if it is
 * the only one. */
#include "training/profile.h"

#include <inttypes.h>
#include <string.h>

void train_and_profile(const struct workload *workload, const struct settings *settings,
                       int64_t steps_taken) {
    if (steps_taken == 1)
        neap_clear_profile(workload->ctx);
    neap_set_profiling(workload->ctx, settings->profile);
    neap_next_step(workload->run);
    neap_set_profiling(workload->ctx, false);
}

static void print_text(const char *name, const char *text) {
    if (!text)
        return;
    printf(", \"%s\": ", name);
    neap_print_json_string(stdout, text, strlen(text));
}

static void print_json_row(const char *view, const neap_profile_row *row, double steps,
                           double whole_seconds) {
    printf("{\"profile\": \"%s\"", view);
    print_text("phase", row->phase);
    print_text("layer", row->layer);
    print_text("op", row->op);
    print_text("kernel", row->kernel);
    print_text("library", row->library);
    print_text("passed_over", row->passed_over);
    double giga_rate = row->seconds > 0 ? 1e-9 / row->seconds : 0;
    printf(", \"kernel_ms\": %.6f, \"host_ms\": %.6f, \"share\": %.6f, \"calls\": %.15g",
           1e3 * row->seconds / steps, 1e3 * row->host_seconds / steps,
           whole_seconds > 0 ? row->seconds / whole_seconds : 0, (double)row->calls / steps);
    printf(", \"tasks\": %.3f", row->tasks);
    printf(", \"flops\": %.15g, \"bytes\": %.15g, \"gflop_per_s\": %.3f, \"gb_per_s\": %.3f}\n",
           row->flops / steps, row->bytes / steps, giga_rate * row->flops, giga_rate * row->bytes);
}

static void print_json(neap_ctx *ctx, int64_t steps) {
    static const char *const names[] = {[NEAP_PROFILE_TOTAL] = "total",
                                        [NEAP_PROFILE_BY_PHASE] = "phase",
                                        [NEAP_PROFILE_BY_OP] = "op",
                                        [NEAP_PROFILE_BY_LAYER] = "layer",
                                        [NEAP_PROFILE_BY_LIBRARY] = "library"};
    const neap_profile_row *row = neap_profile_row_at(ctx, NEAP_PROFILE_TOTAL, 0);
    double whole_seconds = row ? row->seconds + row->host_seconds : 0;
    for (int view = 0; view < COUNT_OF(names); view++)
        for (int64_t i = 0;
             names[view] && (row = neap_profile_row_at(ctx, (neap_profile_view)view, i)); i++)
            print_json_row(names[view], row, (double)steps, whole_seconds);
}

void print_profile(neap_ctx *ctx, int64_t steps_taken, bool json) {
    int64_t steps = steps_taken > 1 ? steps_taken - 1 : 1;
    if (json) {
        print_json(ctx, steps);
        return;
    }
    if (steps_taken > 1)
        printf("\nprofile of a step, as the mean of %" PRId64 " after the first\n", steps);
    else if (steps_taken == 1)
        printf("\nprofile of the only step, which includes warming up\n");
    neap_print_profile(ctx, stdout, .steps = steps);
    putchar('\n');
}
