/* Times the steps of a run, and decides what to print and when. */
#include "training/report.h"

#include "output/output.h"
#include "output/progress.h"
#include "training/interrupt.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define BAR_INTERVAL 0.1 /* seconds */
#define LINE_INTERVAL 5.0

enum { LAPS_IN_MEAN = 50, FIRST_CAPACITY = 1024 };

/* "%#g" alone can end in a point, which JSON forbids. */
void print_json_number(const char *name, double value) {
    if (fabs(value) < 1e7)
        printf(", \"%s\": %#.9g", name, value);
    else
        printf(", \"%s\": %.8e", name, value);
}

static int count_ranks(const struct workload *workload) {
    return neap_team_size(neap_context_team(workload->ctx));
}

static void print_team(const struct workload *workload) {
    if (count_ranks(workload) == 1)
        return;
    printf("rank 0 of %d", count_ranks(workload));
    if (workload->optim)
        printf(", whose gradients go through %s", neap_exchange_route(workload->optim));
    putchar('\n');
}

int report_begin(struct report *report, const struct workload *workload, bool json) {
    *report = (struct report){
        .workload = workload, .style = REPORT_JSON, .first_step = neap_step(workload->ctx)};
    if (!json) {
        /* mpirun gives its ranks a terminal, wherever its own output goes. */
        report->style =
            can_draw_progress() && count_ranks(workload) == 1 ? REPORT_BAR : REPORT_LINES;
        neap_device_info device = {.size = sizeof device};
        neap_context_device(workload->ctx, &device);
        int64_t parameters = neap_parameter_count(workload->task->model);
        int64_t trainable = neap_trainable_count(workload->task->model);
        printf("%s\n%s parameters", workload->description, count_figure((double)parameters).text);
        if (trainable < parameters)
            printf(", %s of them trained,", count_figure((double)trainable).text);
        printf(" on %s, %d thread%s\n", device.name, device.threads,
               device.threads == 1 ? "" : "s");
        print_team(workload);
        if (report->first_step > 0)
            printf("resumed after step %" PRId64 "\n", report->first_step);
    }
    report->started = report->lap_started = report->shown_at = seconds_now();
    return flush_output();
}

/* The batches that this process took from the batcher before its current one. */
static int64_t earlier_laps(const struct report *report, const neap_batcher *batcher) {
    bool is_training = batcher == report->workload->task->training;
    return neap_batch_number(batcher) - (is_training ? report->first_step : 0);
}

/* The seconds that the batcher's current batch took. */
static double end_lap(struct report *report, const neap_batcher *batcher) {
    double seconds = seconds_now() - report->lap_started;
    /* The first batch warms everything up, so the second starts the mean afresh. */
    double laps = fmax(1, fmin((double)earlier_laps(report, batcher), LAPS_IN_MEAN));
    report->lap_seconds += (seconds - report->lap_seconds) / laps;
    return seconds;
}

static void show_progress(struct report *report, const neap_batcher *batcher,
                          struct progress progress) {
    const struct workload *workload = report->workload;
    progress.done = neap_batch_number(batcher) + 1;
    bool is_milestone = batcher == workload->task->training &&
                        (earlier_laps(report, batcher) == 0 || progress.done == progress.total);
    double interval = report->style == REPORT_BAR ? BAR_INTERVAL : LINE_INTERVAL;
    if (report->style == REPORT_JSON ||
        (!is_milestone && seconds_now() - report->shown_at < interval))
        return;
    report->shown_at = seconds_now();
    progress.unit = workload->unit;
    progress.memory_bytes = neap_peak_bytes(workload->ctx, NEAP_MEMORY_ARENA);
    progress.rate = (double)(neap_batch_size(batcher) * workload->units_per_example) /
                    fmax(report->lap_seconds, 1e-9);
    progress.seconds_left = (double)(progress.total - progress.done) * report->lap_seconds;
    if (report->style == REPORT_LINES) {
        print_progress(&progress);
        return;
    }
    draw_progress(&progress);
    report->has_bar = !is_milestone || progress.done < progress.total;
    if (!report->has_bar)
        putchar('\n');
}

/* Printing, which may wait for a slow reader, is no part of a step's time. */
static int start_lap(struct report *report) {
    int status = flush_output();
    report->lap_started = seconds_now();
    return status;
}

static bool record_step(struct report *report, double ms) {
    if (report->step_count == report->step_capacity) {
        int64_t capacity = report->step_capacity ? 2 * report->step_capacity : FIRST_CAPACITY;
        float *grown = realloc(report->step_ms, (size_t)capacity * sizeof *grown);
        if (!grown)
            return false;
        report->step_ms = grown;
        report->step_capacity = capacity;
    }
    report->step_ms[report->step_count++] = (float)ms;
    return true;
}

int report_step(struct report *report, double loss) {
    const struct workload *workload = report->workload;
    report->last_seconds = end_lap(report, workload->task->training);
    double ms = 1e3 * report->last_seconds;
    report->step_seconds = report->lap_seconds;
    if (!record_step(report, ms))
        return failure("the host is out of memory");
    if (report->style == REPORT_JSON) {
        printf("{\"step\": %" PRId64, neap_batch_number(workload->task->training) + 1);
        print_json_number("loss", loss);
        printf(", \"ms\": %.3f}\n", ms);
    }
    show_progress(report, workload->task->training,
                  (struct progress){.activity = "step", .total = workload->steps, .loss = loss});
    return start_lap(report);
}

int report_validation(struct report *report, const neap_score *so_far) {
    const neap_batcher *batcher = report->workload->task->validation;
    end_lap(report, batcher);
    show_progress(report, batcher,
                  (struct progress){.activity = "validation",
                                    .total = neap_batch_count(batcher),
                                    .loss = so_far->loss / (double)so_far->count});
    return start_lap(report);
}

void print_json_score(const neap_score *score) {
    print_json_number("val_loss", score->loss / (double)score->count);
    if (score->correct >= 0)
        print_json_number("val_accuracy", (double)score->correct / (double)score->count);
}

void print_score(const neap_score *score) {
    printf("validation loss %#.5g", score->loss / (double)score->count);
    if (score->correct >= 0)
        printf(", accuracy %.2f%%", 100 * (double)score->correct / (double)score->count);
}

int report_score(struct report *report, const neap_score *score) {
    const neap_standing *standing = &report->workload->standing;
    report->lap_seconds = report->step_seconds;
    report_pause(report);
    if (report->style == REPORT_JSON) {
        printf("{\"step\": %" PRId64, standing->step);
        print_json_score(score);
        printf("}\n");
    } else {
        printf("after step %" PRId64 ": ", standing->step);
        print_score(score);
        puts(standing->stale == 0 ? ", the best so far" : "");
    }
    return start_lap(report);
}

void report_stop_clock(struct report *report) {
    report->stopped_at = seconds_now();
}

void report_start_clock(struct report *report) {
    report->lap_started += seconds_now() - report->stopped_at;
}

void report_pause(struct report *report) {
    if (report->has_bar)
        erase_progress();
    report->has_bar = false;
}

static int compare_floats(const void *left, const void *right) {
    float a = *(const float *)left, b = *(const float *)right;
    return (a > b) - (a < b);
}

/* 0 without any steps. */
static double median_step_ms(struct report *report) {
    int64_t count = report->step_count;
    if (count == 0)
        return 0;
    qsort(report->step_ms, (size_t)count, sizeof *report->step_ms, compare_floats);
    return ((double)report->step_ms[(count - 1) / 2] + report->step_ms[count / 2]) / 2;
}

void report_end(struct report *report, const neap_score *score, const char *saved) {
    const struct workload *workload = report->workload;
    int64_t peak = neap_peak_bytes(workload->ctx, NEAP_MEMORY_ARENA);
    int64_t working = neap_peak_bytes(workload->ctx, NEAP_MEMORY_WORKING);
    int64_t steps = report->first_step + report->step_count;
    const neap_standing *standing = &workload->standing;
    if (report->style == REPORT_JSON) {
        if (report->signal)
            printf("{\"done\": false, \"signal\": \"%s\"", signal_name(report->signal));
        else
            printf("{\"done\": true");
        printf(", \"steps\": %" PRId64 ", \"step_ms\": %.3f, \"parameters\": %" PRId64
               ", \"peak_bytes\": %" PRId64 ", \"working_bytes\": %" PRId64,
               steps, median_step_ms(report), neap_parameter_count(workload->task->model), peak,
               working);
        if (count_ranks(workload) > 1)
            printf(", \"ranks\": %d", count_ranks(workload));
        if (neap_run_capture(workload->run))
            printf(", \"replays\": %" PRId64, neap_replayed_calls(neap_run_capture(workload->run)));
        if (score->count)
            print_json_score(score);
        if (standing->evaluations) {
            printf(", \"best_step\": %" PRId64, standing->best_step);
            print_json_number("best_loss", standing->best_loss);
        }
        printf("}\n");
        return;
    }
    report_pause(report);
    if (report->signal)
        printf("stopped by %s after step %" PRId64 " of %" PRId64 "; --resume goes on from there\n",
               signal_name(report->signal), steps, workload->steps);
    else if (steps < workload->steps)
        printf("--patience ended the run after step %" PRId64 " of %" PRId64 "\n", steps,
               workload->steps);
    if (score->count) {
        print_score(score);
        putchar('\n');
    }
    if (standing->evaluations)
        printf("the least validation loss was %#.5g, after step %" PRId64 "\n", standing->best_loss,
               standing->best_step);
    printf("took %s", duration_figure(seconds_now() - report->started).text);
    if (report->step_count)
        printf(", %.1f ms a step", median_step_ms(report));
    printf("; peak memory %s, working memory %s\n", bytes_figure((double)peak).text,
           bytes_figure((double)working).text);
    if (saved) {
        printf("saved ");
        neap_print_text(stdout, saved, strlen(saved));
        putchar('\n');
    }
}

void report_free(struct report *report) {
    report_pause(report);
    free(report->step_ms);
}
