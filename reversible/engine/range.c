/* Makes a stack's range follow its values. */
#include "reversible/engine/range.h"

#include "backends/kernels/math/fixed_point.h"

#include <stdlib.h>

/* In bits of the upper word's 31. A new range leaves the peak a factor of 8 to grow. It is given up
 * when less than a factor of 4 is left, and bits come back one a step while a factor of 64 is. */
enum { CHOSEN_BITS = 28, CROWDED_BITS = 29, SPARSE_BITS = 25 };

/* A pass may move the point to the end of the lower word. Fewer bits than 0 are not remembered. */
enum { LOWER_WORD_BITS = 32, FEWEST_BITS = -LOWER_WORD_BITS };

enum { BLIND_STEP_BITS = 8 }; /* given up at a time while the peak is not known */

enum { NO_PEAK = -1 }; /* the stack has not trained in this step */

static int within_limits(const struct stream_range *range, int64_t saved) {
    return range->pinned || saved > range->finest ? range->finest : (int)saved;
}

int range_bits(const struct stream_range *range) {
    return within_limits(range, tracked_get(range->ctx, &range->bits->value));
}

/* The least n for which the peak is below 2^n. */
static int integer_bits(uint32_t peak) {
    int exponent;
    (void)frexpf(peak_value(peak), &exponent);
    return exponent;
}

static int at_least(int bits, int fewest) {
    return bits > fewest ? bits : fewest;
}

static int bits_for(uint32_t peak, int fewest) {
    return at_least(CHOSEN_BITS - integer_bits(peak), fewest);
}

/* range_begin_pass makes them a condition of what it launches. */
static int remembered_bits(const struct stream_range *range) {
    return within_limits(range, tracked_peek(&range->bits->value));
}

static int pass_bits(const struct stream_range *range) {
    return range->is_retrying ? range->retry_bits : remembered_bits(range);
}

static bool holds(int bits, uint32_t peak) {
    return peak_fault(peak, stream_units(bits + LOWER_WORD_BITS)) == FAULT_NONE;
}

static void retry_with(struct stream_range *range, int bits) {
    range->retry_bits = bits;
    range->is_retrying = true;
}

static void widen(struct stream_range *range) {
    int bits = pass_bits(range), fewest = range->pinned ? bits : FEWEST_BITS;
    struct fault_site site = range->overflowed_at = range->ctx->sync.fault.site;
    /* The same layer may have gone on to read wrapped values, so a larger peak may be false. */
    if (holds(fewest, range->seen.peak))
        retry_with(range, bits_for(range->seen.peak, fewest));
    else if (bits > fewest)
        retry_with(range, at_least(bits - BLIND_STEP_BITS, fewest));
    else
        fail_at(range->ctx, site.path, NEAP_ERROR_NOT_FINITE,
                "%s takes a stream to %g, beyond the %s range of %g", site.op,
                peak_value(range->seen.peak), range->pinned ? "pinned" : "widest",
                ldexp(1, 31 - fewest));
}

/* Bits that earlier steps gave up are tried once. Those that this pass gave up, it needs. */
static void refine(struct stream_range *range) {
    int bits = pass_bits(range);
    struct fault_site site = range->ctx->sync.fault.site;
    double least = ldexp(LEAST_PEAK, -bits - LOWER_WORD_BITS);
    if (bits == range->finest)
        fail_at(range->ctx, site.path, NEAP_ERROR_NOT_FINITE,
                "%s leaves a stream with no value above %.2g, which is too small to hold "
                "accurately: scale the values up",
                site.op, least);
    else if (range->is_retrying)
        fail_at(range->ctx, range->overflowed_at.path, NEAP_ERROR_NOT_FINITE,
                "%s needs a stream's range so wide that rounding would swamp %s in %s",
                range->overflowed_at.op, site.op, site.path);
    else
        retry_with(range, range->finest);
}

void range_end_try(struct stream_range *range, enum try_outcome outcome) {
    bool was_used = range->is_in_try;
    range->is_in_try = false;
    if (outcome != TRY_REPEATS)
        range->is_retrying = false;
    if (!was_used || !is_healthy(range->ctx))
        return;
    if (outcome == TRY_REPEATS && !holds(pass_bits(range), range->seen.peak))
        widen(range);
    else if (outcome == TRY_REPEATS && range->seen.is_swamped)
        refine(range);
    else if (outcome == TRY_SUCCEEDED && range->is_training &&
             range->seen.peak > tracked_get(range->ctx, &range->step_peak))
        undoably_set(range->ctx, &range->step_peak, range->seen.peak);
}

void ranges_begin_step(neap_ctx *ctx) {
    for (struct stream_range *range = *ranges_of(ctx); range; range = range->next)
        undoably_set(ctx, &range->step_peak, NO_PEAK);
}

static void end_step(struct stream_range *range) {
    neap_ctx *ctx = range->ctx;
    int64_t peak = tracked_get(ctx, &range->step_peak);
    tracked_set(ctx, &range->step_peak, NO_PEAK);
    if (peak == NO_PEAK || range->pinned)
        return;
    int bits = range_bits(range), used = integer_bits((uint32_t)peak) + bits;
    if (used > CROWDED_BITS && peak > 0)
        tracked_set(ctx, &range->bits->value, bits_for((uint32_t)peak, 0));
    else if (used <= SPARSE_BITS && bits < range->finest)
        tracked_set(ctx, &range->bits->value, bits + 1);
}

void ranges_end_step(neap_ctx *ctx) {
    for (struct stream_range *range = *ranges_of(ctx); range; range = range->next)
        end_step(range);
}

/* All take the fewest bits that any has needed, and the highest peak that any has seen. */
void range_offer(const struct stream_range *range, int64_t figures[RANGE_FIGURES]) {
    figures[0] = -tracked_get(range->ctx, &range->bits->value);
    figures[1] = tracked_get(range->ctx, &range->step_peak);
}

void range_adopt(struct stream_range *range, const int64_t figures[RANGE_FIGURES]) {
    tracked_set(range->ctx, &range->bits->value, -figures[0]);
    tracked_set(range->ctx, &range->step_peak, figures[1]);
}

static void free_periods(struct resource *resource) {
    free(CONTAINER_OF(resource, struct stream_range, resource)->periods);
}

void range_open(struct stream_range *range, neap_ctx *ctx, struct setting *bits, int finest,
                bool pinned) {
    *range = (struct stream_range){
        .ctx = ctx, .bits = bits, .finest = finest, .pinned = pinned, .step_peak = {NO_PEAK}};
    *bits = (struct setting){
        .name = "fraction_bits", .value = {finest}, .low = 0, .high = NEAP_MAX_FRACTION_BITS};
    if (!mirror_open(ctx, &range->mirror, &range->seen, sizeof range->seen))
        return;
    range->next = *ranges_of(ctx);
    *ranges_of(ctx) = range;
    context_own(ctx, &range->resource, free_periods);
}

void range_close(struct stream_range *range) {
    struct stream_range **link = ranges_of(range->ctx);
    while (*link && *link != range)
        link = &(*link)->next;
    if (*link)
        *link = range->next;
    mirror_close(range->ctx, &range->mirror);
    if (range->resource.destroy)
        context_destroy(range->ctx, &range->resource);
}

/* What a stack inside another's branch had when the outer one first ran. */
static int bits_at(const struct stream_range *range, uint64_t time) {
    int bits = remembered_bits(range);
    for (size_t i = range->period_count; i > 0 && range->periods[i - 1].last_used >= time; i--)
        bits = range->periods[i - 1].bits;
    return bits;
}

static void note_use(struct stream_range *range) {
    const struct tape *tape = tape_of(range->ctx);
    if (tape->live_passes == 0) /* it is in no other block */
        return;
    struct period now = {pass_bits(range), range->ctx->clock};
    size_t count = range->period_count;
    if (count > 0 && range->periods[count - 1].last_used < tape->passes_since)
        count = range->period_count = 0; /* no recomputation can ask about them */
    if (count == 0 || range->periods[count - 1].bits != now.bits) {
        struct period *grown = host_grow(range->ctx, range->periods, count, sizeof now);
        if (!grown)
            return;
        range->periods = grown;
        range->period_count++;
    }
    range->periods[range->period_count - 1] = now;
}

/* The start of a pass. */
struct use {
    struct stream_range *range;
    int bits;
    bool is_training;
};

static bool has_same_bits(const neap_ctx *ctx, const void *data) {
    const struct use *use = data;
    return pass_bits(use->range) == use->bits;
}

static void watch(neap_ctx *ctx, void *data) {
    const struct use *use = data;
    struct stream_range *range = use->range;
    note_use(range);
    range->is_training = use->is_training || (range->is_in_try && range->is_training);
    range->is_in_try = true;
}

static struct stream_format format_with(const struct stream_range *range, int bits) {
    return (struct stream_format){(void *)range->mirror.buffer->data, bits + LOWER_WORD_BITS,
                                  range->finest + LOWER_WORD_BITS};
}

struct stream_format range_begin_pass(struct stream_range *range) {
    neap_ctx *ctx = range->ctx;
    if (ctx->horizon != 0)
        return format_with(range, bits_at(range, ctx->horizon));
    if (!range->is_in_try)
        mirror_clear(ctx, &range->mirror);
    struct use use = {range, pass_bits(range),
                      ctx->frame->training && is_recording(ctx) && !ctx->frame->recomputing &&
                          !tape_of(ctx)->probing};
    RUN_EFFECT(ctx, watch, use);
    depend_on(ctx, (struct condition){.holds = has_same_bits, .data = &use, .bytes = sizeof use});
    return format_with(range, use.bits);
}
