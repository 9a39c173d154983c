/* Reports a run on standard output, as JSON lines, a progress bar or occasional plain lines. Calls
 * that return an int return the exit status, which is a failure if the output is gone. */
#ifndef NEAP_CLI_TRAINING_REPORT_H
#define NEAP_CLI_TRAINING_REPORT_H

#include "training/workload.h"

enum report_style { REPORT_JSON, REPORT_BAR, REPORT_LINES };

struct report {
    const struct workload *workload;
    enum report_style style;
    bool has_bar;                                      /* on the screen now */
    double started, lap_started, shown_at, stopped_at; /* seconds on a monotonic clock */
    double lap_seconds;                                /* a running mean over recent batches */
    double step_seconds;                               /* that mean, after the latest step */
    double last_seconds;                               /* of that step alone */
    float *step_ms;
    int64_t step_count, step_capacity; /* in this process */
    int64_t first_step;                /* those taken before it */
    int signal;                        /* that stops the run, or 0 */
};

/* One more field of a JSON line, with nine digits of a finite value. */
void print_json_number(const char *name, double value);

/* Its fields, or its words. */
void print_json_score(const neap_score *score);
void print_score(const neap_score *score);

int report_begin(struct report *report, const struct workload *workload, bool json);

/* Each call times the work since the one before it. */
int report_step(struct report *report, double loss);
int report_validation(struct report *report, const neap_score *so_far);

/* A line for an evaluation of --eval-every, which the workload's standing already has. */
int report_score(struct report *report, const neap_score *score);

/* What happens between these two is no part of a step's time. */
void report_stop_clock(struct report *report);
void report_start_clock(struct report *report);

/* Takes the bar off the screen, to make way for a message. */
void report_pause(struct report *report);

/* `score` has a count of 0 without an evaluation, and `saved` is a path or NULL. */
void report_end(struct report *report, const neap_score *score, const char *saved);

void report_free(struct report *report);

#endif
