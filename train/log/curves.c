/* Adds points to curves, and takes back those that a resumed run will make again. */
#include "train/log/curves.h"

#include "runtime/error.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static struct span joined(struct span early, struct span late) {
    return (struct span){early.first_step, late.last_step, early.count + late.count,
                         early.sum + late.sum};
}

static void halve(struct curve *curve) {
    curve->count /= 2;
    curve->points_per_span *= 2;
    for (ptrdiff_t i = 0; i < curve->count; i++)
        curve->spans[i] = joined(curve->spans[2 * i], curve->spans[2 * i + 1]);
}

static void add_point(struct curve *curve, int64_t step, float value) {
    struct span point = {step, step, 1, value};
    struct span *last = curve->count > 0 ? &curve->spans[curve->count - 1] : NULL;
    if (!isfinite(value) || (last && step <= last->last_step))
        return;
    curve->latest = value;
    if (last && last->count < curve->points_per_span) {
        *last = joined(*last, point);
        return;
    }
    if (curve->count == CURVE_SPANS)
        halve(curve);
    curve->spans[curve->count++] = point;
}

static void forget_from(struct curve *curve, int64_t step) {
    while (curve->count > 0 && curve->spans[curve->count - 1].last_step >= step)
        if (--curve->count > 0)
            curve->latest = (float)span_mean(&curve->spans[curve->count - 1]);
}

static struct curve *curve_named(neap_ctx *ctx, struct curves *curves, const struct event *event) {
    for (int i = 0; i < curves->count; i++)
        if (strcmp(curves->at[i]->name, event->name) == 0)
            return curves->at[i];
    if (curves->count == NEAP_MAX_CURVES) {
        fail(ctx, NEAP_ERROR_ARGUMENT, "a log has at most %d curves, and %s is one more",
             NEAP_MAX_CURVES, event->name);
        return NULL;
    }
    struct curve *curve = host_allocate(ctx, 1, sizeof *curve);
    if (!curve)
        return NULL;
    memcpy(curve->name, event->name, sizeof curve->name);
    curve->points_per_span = 1;
    return curves->at[curves->count++] = curve;
}

bool curves_follow(neap_ctx *ctx, struct curves *curves, const struct event *event) {
    for (int i = 0; event->kind == EVENT_START && i < curves->count; i++)
        forget_from(curves->at[i], event->step);
    if (event->kind != EVENT_POINT)
        return true;
    struct curve *curve = curve_named(ctx, curves, event);
    if (curve)
        add_point(curve, event->step, event->value);
    return curve != NULL;
}

void curves_free(struct curves *curves) {
    for (int i = 0; i < curves->count; i++)
        free(curves->at[i]);
    curves->count = 0;
}
