/* TensorBoard's event files: records with checksums, each of which holds an Event in protobuf. */
#ifndef NEAP_TRAIN_LOG_EVENTS_H
#define NEAP_TRAIN_LOG_EVENTS_H

#include "neap/logger.h"

#include <stdio.h>

enum event_kind {
    EVENT_VERSION, /* the first of a file */
    EVENT_START,   /* voids the earlier points from its step on */
    EVENT_POINT
};

struct event {
    enum event_kind kind;
    int64_t step;
    char name[NEAP_MAX_CURVE_NAME + 1];
    float value;
};

/* Stamps it with the time, and flushes it. False with errno set. */
bool event_write(FILE *file, const struct event *event);

/* Reads what that wrote. False at the end, or at a record that is cut short or damaged. */
bool event_read(FILE *file, struct event *event);

#endif
