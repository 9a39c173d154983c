/* Frames, and the public calls that read or change the current one. */
#include "runtime/frame.h"

#include "runtime/context.h"

#include <inttypes.h>

void frame_enter(neap_ctx *ctx, struct frame *frame, const struct frame *like) {
    *frame = *like;
    frame->parent = ctx->frame;
    frame->id = ++ctx->frame_count;
    frame->depth = ctx->frame->depth + 1;
    frame->first_shadowed = ctx->shadowed_count;
    frame->op = NULL;
    ctx->frame = frame;
}

void frame_enter_as_same(neap_ctx *ctx, struct frame *frame) {
    frame_enter(ctx, frame, ctx->frame);
    frame->id = frame->parent->id;
    frame->first_shadowed = frame->parent->first_shadowed;
}

void frame_leave(neap_ctx *ctx) {
    bool has_own_counts = ctx->frame->id != ctx->frame->parent->id;
    while (has_own_counts && ctx->shadowed_count > ctx->frame->first_shadowed) {
        const struct shadowed_counter *shadowed = &ctx->shadowed[--ctx->shadowed_count];
        *shadowed->counter = shadowed->value;
    }
    ctx->frame = ctx->frame->parent;
}

static bool shadow(neap_ctx *ctx, struct call_counter *counter) {
    struct shadowed_counter *all = host_grow(ctx, ctx->shadowed, ctx->shadowed_count, sizeof *all);
    if (!all)
        return false;
    ctx->shadowed = all;
    all[ctx->shadowed_count++] = (struct shadowed_counter){counter, *counter};
    return true;
}

struct frame frame_to_keep(const neap_ctx *ctx) {
    struct frame frame = *ctx->frame;
    frame.early_norm = NULL;
    frame.carry = NULL;
    frame.lost_bits = NULL;
    return frame;
}

uint64_t frame_count_call(neap_ctx *ctx, struct call_counter *counter) {
    const struct frame *frame = ctx->frame;
    bool is_outermost = frame->id == ctx->top_frame.id;
    if (counter->frame != frame->id) {
        if (!is_outermost && !shadow(ctx, counter))
            return 0;
        *counter = (struct call_counter){.frame = frame->id};
    }
    uint64_t *calls = &counter->calls[frame->training];
    if (is_outermost) { /* whose counts outlast the call */
        NOTIFY(ctx, counted, counter, *calls);
    }
    return counter->counts_down && *calls > 0 ? --*calls : (*calls)++;
}

void frame_note_repeats(const neap_ctx *ctx, struct repeats *repeats) {
    repeats->count = 0;
    for (size_t i = ctx->frame->first_shadowed; i < ctx->shadowed_count; i++) {
        struct call_counter *counter = ctx->shadowed[i].counter;
        if (counter->calls[false] + counter->calls[true] > 1 && repeats->count < MOST_REPEATS)
            repeats->totals[repeats->count++] = (struct shadowed_counter){counter, *counter};
    }
}

void frame_reverse_repeats(neap_ctx *ctx, const struct repeats *repeats) {
    for (int i = 0; i < repeats->count && shadow(ctx, repeats->totals[i].counter); i++) {
        struct call_counter *counter = repeats->totals[i].counter;
        *counter = repeats->totals[i].value;
        counter->frame = ctx->frame->id;
        counter->counts_down = true;
    }
}

uint64_t window_offset(struct window window, int64_t count) {
    uint64_t first = (uint64_t)window.first, share = (uint64_t)window.count;
    return (uint64_t)count / share * first + (uint64_t)count % share * first / share;
}

struct window window_part(struct window whole, int64_t rows, int64_t first, int64_t count) {
    return (struct window){(int64_t)window_offset(whole, rows) + first, count};
}

void neap_set_training(neap_ctx *ctx, bool training) {
    if (ctx)
        ctx->frame->training = training;
}

bool neap_is_training(const neap_ctx *ctx) {
    return ctx && ctx->frame->training;
}

static const char *const precision_names[] = {
    [NEAP_PRECISION_F32] = "f32", [NEAP_PRECISION_TF32] = "tf32", [NEAP_PRECISION_BF16] = "bf16"};

static bool is_precision(neap_precision precision) {
    return (unsigned)precision < COUNT_OF(precision_names);
}

const char *neap_precision_name(neap_precision precision) {
    return is_precision(precision) ? precision_names[precision] : "?";
}

bool precision_check(neap_ctx *ctx, neap_precision precision) {
    return is_precision(precision) ||
           fail(ctx, NEAP_ERROR_ARGUMENT,
                "the precision must be NEAP_PRECISION_F32, NEAP_PRECISION_TF32 or "
                "NEAP_PRECISION_BF16, got %d",
                (int)precision);
}

void neap_set_precision(neap_ctx *ctx, neap_precision precision) {
    if (ctx && precision_check(ctx, precision))
        ctx->frame->precision = precision;
}

neap_precision neap_current_precision(const neap_ctx *ctx) {
    return ctx ? ctx->frame->precision : NEAP_PRECISION_F32;
}

neap_precision precision_for(const neap_ctx *ctx, neap_dtype dtype) {
    return dtype == NEAP_F32 ? ctx->frame->precision : NEAP_PRECISION_F32;
}

int64_t neap_step(const neap_ctx *ctx) {
    if (!ctx)
        return 0;
    NOTIFY(ctx, host_access, &ctx->top_frame);
    return (int64_t)(ctx->frame->key.step & ~STEP_MARK);
}

void neap_set_step(neap_ctx *ctx, int64_t step) {
    if (!is_healthy(ctx))
        return;
    if (step < 0) {
        fail(ctx, NEAP_ERROR_ARGUMENT, "the step cannot be negative, got %" PRId64, step);
    } else if (ctx->frame != &ctx->top_frame) {
        fail(ctx, NEAP_ERROR_ARGUMENT, "the step cannot change while a layer or a loss is running");
    } else {
        ctx->top_frame.key.step = (uint64_t)step;
        ctx->top_frame.id = ++ctx->frame_count; /* layers count their calls afresh */
    }
}
