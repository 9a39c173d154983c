/* Makes a stack's range follow its values. */
#include "reversible/engine/range.h"

#include "backends/kernels/math/fixed_point.h"
#include "capture/graph.h"
#include "layers/tree/state.h"

#include <stdlib.h>

/* In bits of the upper word's 31. A new range leaves the peak a factor of 8 to grow. It is given up
 * when less than a factor of 4 is left, and bits come back one a step while a factor of 64 is. */
enum { CHOSEN_BITS = 28, CROWDED_BITS = 29, SPARSE_BITS = 25 };

/* A pass may move the point to the end of the lower word. Fewer bits than 0 are not remembered. */
enum { LOWER_WORD_BITS = 32, FEWEST_BITS = -LOWER_WORD_BITS };

enum { BLIND_STEP_BITS = 8 }; /* given up at a time while the peak is not known */

enum { NO_PEAK = -1 }; /* the stack has not trained in this step */

int range_bits(const struct range *range) {
    int saved = range->bits->value;
    return range->pinned || saved > range->finest ? range->finest : saved;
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

static int pass_bits(const struct range *range) {
    return range->is_retrying ? range->retry_bits : range_bits(range);
}

static bool holds(int bits, uint32_t peak) {
    return peak_fault(peak, stream_units(bits + LOWER_WORD_BITS)) == FAULT_NONE;
}

static void retry_with(struct range *range, int bits) {
    range->retry_bits = bits;
    range->is_retrying = true;
}

static void widen(struct range *range) {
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
static void refine(struct range *range) {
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

static void end_attempt(struct watcher *watcher, enum attempt_outcome outcome) {
    struct range *range = CONTAINER_OF(watcher, struct range, watcher);
    bool was_used = range->is_in_attempt;
    range->is_in_attempt = false;
    if (outcome != ATTEMPT_REPEATS)
        range->is_retrying = false;
    if (!was_used || !is_healthy(range->ctx))
        return;
    if (outcome == ATTEMPT_REPEATS && !holds(pass_bits(range), range->seen.peak))
        widen(range);
    else if (outcome == ATTEMPT_REPEATS && range->seen.is_swamped)
        refine(range);
    else if (outcome == ATTEMPT_SUCCEEDED && range->is_training &&
             (int)range->seen.peak > range->step_peak.value)
        journal_set(range->ctx, &range->step_peak, (int)range->seen.peak);
}

static void begin_step(struct watcher *watcher) {
    CONTAINER_OF(watcher, struct range, watcher)->step_peak.value = NO_PEAK;
}

static void end_step(struct watcher *watcher) {
    struct range *range = CONTAINER_OF(watcher, struct range, watcher);
    int peak = range->step_peak.value;
    range->step_peak.value = NO_PEAK;
    if (peak == NO_PEAK || range->pinned)
        return;
    int bits = range_bits(range), used = integer_bits((uint32_t)peak) + bits;
    if (used > CROWDED_BITS && peak > 0)
        range->bits->value = bits_for((uint32_t)peak, 0);
    else if (used <= SPARSE_BITS && bits < range->finest)
        range->bits->value = bits + 1;
}

/* The ranks take the fewest bits that any has needed, and the highest peak that any has seen. */
static void offer(const struct watcher *watcher, int64_t figures[WATCHER_FIGURES]) {
    const struct range *range = CONTAINER_OF(watcher, struct range, watcher);
    figures[0] = -range->bits->value;
    figures[1] = range->step_peak.value;
}

static void adopt(struct watcher *watcher, const int64_t figures[WATCHER_FIGURES]) {
    struct range *range = CONTAINER_OF(watcher, struct range, watcher);
    range->bits->value = (int)-figures[0];
    range->step_peak.value = (int)figures[1];
}

static void free_spells(struct resource *resource) {
    free(CONTAINER_OF(resource, struct range, resource)->spells);
}

void range_open(struct range *range, neap_ctx *ctx, struct setting *bits, int finest, bool pinned) {
    *range = (struct range){.watcher = {.end_attempt = end_attempt,
                                        .begin_step = begin_step,
                                        .end_step = end_step,
                                        .offer = offer,
                                        .adopt = adopt},
                            .ctx = ctx,
                            .bits = bits,
                            .finest = finest,
                            .pinned = pinned,
                            .step_peak = {.value = NO_PEAK}};
    *bits = (struct setting){
        .name = "fraction_bits", .value = finest, .low = 0, .high = NEAP_MAX_FRACTION_BITS};
    if (!mirror_open(ctx, &range->mirror, &range->seen, sizeof range->seen))
        return;
    watcher_add(ctx, &range->watcher);
    context_own(ctx, &range->resource, free_spells);
}

void range_close(struct range *range) {
    watcher_remove(range->ctx, &range->watcher);
    mirror_close(range->ctx, &range->mirror);
    if (range->resource.destroy)
        context_destroy(range->ctx, &range->resource);
}

/* What a stack inside another's branch had when the outer one first ran. */
static int bits_at(const struct range *range, uint64_t time) {
    int bits = range_bits(range);
    for (size_t i = range->spell_count; i > 0 && range->spells[i - 1].last_used >= time; i--)
        bits = range->spells[i - 1].bits;
    return bits;
}

static void note_use(struct range *range) {
    const struct tape *tape = &range->ctx->tape;
    if (tape->live_passes == 0) /* it is in no other block */
        return;
    struct spell now = {pass_bits(range), tape->clock};
    size_t count = range->spell_count;
    if (count > 0 && range->spells[count - 1].last_used < tape->passes_since)
        count = range->spell_count = 0; /* no replay can ask about them */
    if (count == 0 || range->spells[count - 1].bits != now.bits) {
        struct spell *grown = host_grow(range->ctx, range->spells, count, sizeof now);
        if (!grown)
            return;
        range->spells = grown;
        range->spell_count++;
    }
    range->spells[range->spell_count - 1] = now;
}

/* The start of a pass, as a playback repeats it. */
struct use {
    struct range *range;
    int bits;
    bool is_training;
};

static bool has_same_bits(const neap_ctx *ctx, const void *data) {
    const struct use *use = data;
    return pass_bits(use->range) == use->bits;
}

static void watch(neap_ctx *ctx, void *data) {
    const struct use *use = data;
    struct range *range = use->range;
    note_use(range);
    range->is_training = use->is_training || (range->is_in_attempt && range->is_training);
    range->is_in_attempt = true;
}

static struct stream_format format_with(const struct range *range, int bits) {
    return (struct stream_format){(void *)range->mirror.buffer->data, bits + LOWER_WORD_BITS,
                                  range->finest + LOWER_WORD_BITS};
}

struct stream_format range_begin_pass(struct range *range) {
    neap_ctx *ctx = range->ctx;
    if (ctx->tape.horizon != 0)
        return format_with(range, bits_at(range, ctx->tape.horizon));
    if (!range->is_in_attempt)
        mirror_clear(ctx, &range->mirror);
    struct use use = {range, pass_bits(range),
                      ctx->frame->training && is_recording(ctx) && !ctx->frame->replaying &&
                          !ctx->tape.probing};
    watch(ctx, &use);
    transcribe_cue(ctx, watch, &use, sizeof use);
    transcribe_condition(ctx, has_same_bits, &use, sizeof use);
    return format_with(range, use.bits);
}
