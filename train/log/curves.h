/* Curves of any length in a fixed space: when one is full, neighbouring points merge. */
#ifndef NEAP_TRAIN_LOG_CURVES_H
#define NEAP_TRAIN_LOG_CURVES_H

#include "train/log/events.h"

enum { CURVE_SPANS = 512 };

/* Some points in a row. */
struct span {
    int64_t first_step, last_step, count;
    double sum;
};

struct curve {
    char name[NEAP_MAX_CURVE_NAME + 1];
    float latest;
    int64_t points_per_span;
    int count;
    struct span spans[CURVE_SPANS];
};

struct curves {
    struct curve *at[NEAP_MAX_CURVES];
    int count;
};

/* Takes in an event of any kind. Returns whether no error sticks. */
bool curves_follow(neap_ctx *ctx, struct curves *curves, const struct event *event);

void curves_free(struct curves *curves);

static inline double span_mean(const struct span *span) {
    return span->sum / (double)span->count;
}

#endif
