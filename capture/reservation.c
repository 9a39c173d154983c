/* Makes room for a launch. */
#include "capture/reservation.h"

#include <stdlib.h>

static bool hold(neap_ctx *ctx, struct reservation *reservation, struct extent *extent) {
    if (!extent)
        return fail(ctx, NEAP_ERROR_MEMORY, "the host is out of memory");
    struct extent **all =
        host_grow(ctx, reservation->extents, reservation->count, sizeof(struct extent *));
    if (!all) {
        arena_free(&ctx->arena, extent);
        return false;
    }
    reservation->extents = all;
    all[reservation->count++] = extent;
    return true;
}

void reservation_release(neap_ctx *ctx, struct reservation *reservation) {
    while (reservation->count > 0)
        arena_free(&ctx->arena, reservation->extents[--reservation->count]);
    free(reservation->extents);
    reservation->extents = NULL;
}

static size_t end_of(const struct extent *extent) {
    return extent ? extent->offset + extent->bytes : 0;
}

/* Takes whatever is free in the spans, from the top down, and counts the bytes that are not. */
static bool take_free_bytes(neap_ctx *ctx, struct reservation *reservation,
                            const struct footprint *footprint, size_t *occupied) {
    const struct extent *below = ctx->arena.top;
    *occupied = 0;
    for (size_t i = footprint->span_count; i > 0; i--) {
        struct span span = footprint->spans[i - 1];
        while (span.end > span.start) {
            while (below && (below->is_gap || below->offset >= span.end))
                below = below->below;
            bool is_free = end_of(below) < span.end;
            size_t start = is_free ? end_of(below) : below->offset;
            start = start > span.start ? start : span.start;
            if (!is_free)
                *occupied += span.end - start;
            else if (!hold(ctx, reservation, arena_set_aside(&ctx->arena, start, span.end - start)))
                return false;
            span.end = start;
        }
    }
    return true;
}

static bool is_in_placement(const struct tensor *input, const struct placement *placement) {
    return placement->bytes == 0 || input->buffer->extent->offset == placement->offset;
}

static bool is_in_the_way(const struct buffer *buffer, const struct footprint *footprint,
                          struct tensor *const *inputs) {
    for (int i = 0; i < footprint->input_count; i++)
        if (inputs[i] && inputs[i]->buffer == buffer &&
            is_in_placement(inputs[i], &footprint->inputs[i]))
            return false;
    for (size_t i = 0; buffer->extent && i < footprint->span_count; i++)
        if (footprint->spans[i].start < end_of(buffer->extent) &&
            buffer->extent->offset < footprint->spans[i].end)
            return true;
    return false;
}

/* The library may have kept the addresses of its own tensors, and a borrower that of a loan. */
static bool can_make_way(const neap_ctx *ctx, const struct footprint *footprint,
                         struct tensor *const *inputs) {
    for (uint32_t slot = 0; slot < handles_of(ctx)->used; slot++) {
        const struct tensor *x = tensor_in_slot(ctx, slot);
        if (x && (x->owner == OWNER_LIBRARY || x->buffer->loans > 0) &&
            is_in_the_way(x->buffer, footprint, inputs))
            return false;
    }
    return true;
}

/* With the spans' free bytes taken, a new extent lies outside them. */
static bool move_out(neap_ctx *ctx, struct reservation *reservation,
                     const struct footprint *footprint, struct tensor *const *inputs) {
    for (uint32_t slot = 0; slot < handles_of(ctx)->used; slot++) {
        const struct tensor *x = tensor_in_slot(ctx, slot);
        if (!x || !is_in_the_way(x->buffer, footprint, inputs))
            continue;
        const struct extent *old = x->buffer->extent;
        size_t needed;
        struct extent *extent = arena_allocate(&ctx->arena, old->requested, old->kind, &needed);
        device_check(ctx);
        if (!extent || !hold(ctx, reservation, buffer_move(ctx, x->buffer, extent)))
            return false;
    }
    return true;
}

static void move_in(neap_ctx *ctx, const struct footprint *footprint,
                    struct tensor *const *inputs) {
    for (int i = 0; i < footprint->input_count; i++) {
        if (is_in_placement(inputs[i], &footprint->inputs[i]))
            continue;
        struct buffer *buffer = inputs[i]->buffer;
        struct extent *extent = arena_allocate_at(&ctx->arena, footprint->inputs[i].offset,
                                                  buffer->extent->requested, buffer->extent->kind);
        if (extent)
            arena_free(&ctx->arena, buffer_move(ctx, buffer, extent));
    }
}

/* Whether the spans are the launch's own: taken, or under the input that belongs there. */
static bool take_spans(neap_ctx *ctx, struct reservation *reservation,
                       const struct footprint *footprint, struct tensor *const *inputs) {
    size_t occupied, under_inputs = 0;
    bool are_in_placements = true;
    for (int i = 0; i < footprint->input_count; i++) {
        are_in_placements &= is_in_placement(inputs[i], &footprint->inputs[i]);
        under_inputs += footprint->inputs[i].bytes;
    }
    return take_free_bytes(ctx, reservation, footprint, &occupied) && are_in_placements &&
           occupied == under_inputs;
}

/* As the run's host code did. */
static void account(neap_ctx *ctx, const struct footprint *footprint) {
    struct arena *arena = &ctx->arena;
    for (int kind = 0; kind < ARENA_TALLIES; kind++)
        if (arena->live[kind] + footprint->rise[kind] > arena->peak[kind])
            arena->peak[kind] = arena->live[kind] + footprint->rise[kind];
    for (size_t i = 0; i < footprint->external_count; i++)
        if (footprint->externals[i].is_written)
            buffer_overwrite(ctx, tensor_in_slot(ctx, footprint->externals[i].handle.slot)->buffer);
}

bool reserve_footprint(neap_ctx *ctx, struct reservation *reservation,
                       const struct footprint *footprint, struct tensor *const *inputs) {
    *reservation = (struct reservation){0};
    if (!take_spans(ctx, reservation, footprint, inputs)) {
        if (!is_healthy(ctx) || !can_make_way(ctx, footprint, inputs) ||
            !move_out(ctx, reservation, footprint, inputs))
            return false;
        reservation_release(ctx, reservation);
        move_in(ctx, footprint, inputs);
        if (!take_spans(ctx, reservation, footprint, inputs))
            return false;
    }
    account(ctx, footprint);
    return is_healthy(ctx);
}

void take_outputs(neap_ctx *ctx, const struct footprint *footprint, struct tensor **outputs) {
    for (int i = 0; i < footprint->output_count; i++) {
        const struct placement *placement = &footprint->outputs[i];
        outputs[i] = tensor_new_at(ctx, placement->dtype, placement->shape, placement->offset);
    }
}
