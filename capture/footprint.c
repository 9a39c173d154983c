/* Takes a run's footprint. capture/reservation.c makes room for it again. */
#include "capture/footprint.h"

#include "capture/graph.h"

#include <stdlib.h>

static void add_span(struct footprint *footprint, struct span span) {
    size_t count = footprint->span_count, first = 0;
    for (size_t limit = count; first < limit;) {
        size_t middle = first + (limit - first) / 2;
        if (footprint->spans[middle].end < span.start)
            first = middle + 1;
        else
            limit = middle;
    }
    size_t end = first;
    for (; end < count && footprint->spans[end].start <= span.end; end++) {
        struct span other = footprint->spans[end];
        span.start = other.start < span.start ? other.start : span.start;
        span.end = other.end > span.end ? other.end : span.end;
    }
    struct span *spans =
        end > first ? footprint->spans : host_grow(NULL, footprint->spans, count, sizeof span);
    footprint->is_incomplete |= !spans;
    if (!spans)
        return;
    memmove(spans + first + 1, spans + end, (count - end) * sizeof span);
    spans[first] = span;
    footprint->spans = spans;
    footprint->span_count = first + 1 + count - end;
}

static struct span span_of(const struct extent *extent) {
    return (struct span){extent->offset, extent->offset + extent->bytes};
}

static struct berth *berths_of(struct tensor *const *tensors, int count) {
    struct berth *berths = host_allocate(NULL, (size_t)count, sizeof *berths);
    for (int i = 0; berths && i < count; i++) {
        const struct tensor *x = tensors[i];
        if (x)
            berths[i] = (struct berth){.dtype = x->dtype, .shape = x->shape};
        if (x && x->buffer->extent) {
            berths[i].offset = x->buffer->extent->offset;
            berths[i].bytes = x->buffer->extent->bytes;
        }
    }
    return berths;
}

bool footprint_begin(neap_ctx *ctx, struct footprint *footprint, struct tensor *const *inputs,
                     int count) {
    *footprint = (struct footprint){
        .residents = host_allocate(ctx, ctx->handles.used, sizeof(struct resident)),
        .resident_count = ctx->handles.used,
        .inputs = berths_of(inputs, count),
        .input_count = count};
    for (int i = 0; i < count; i++)
        if (inputs[i] && inputs[i]->buffer->extent)
            add_span(footprint, span_of(inputs[i]->buffer->extent));
    if (!is_healthy(ctx))
        return false;
    for (uint32_t slot = 0; slot < ctx->handles.used; slot++) {
        const struct tensor *x = tensor_in_slot(ctx, slot);
        if (x)
            footprint->residents[slot] = (struct resident){
                .handle = handle_of(x), .data = x->buffer->data, .version = x->buffer->version};
    }
    for (int i = 0; i < count; i++)
        if (inputs[i]) /* a playback brings its own */
            footprint->residents[inputs[i]->slot].data = NULL;

    struct arena *arena = &ctx->arena;
    memcpy(footprint->earlier_live, arena->live, sizeof arena->live);
    memcpy(footprint->earlier_peak, arena->peak, sizeof arena->peak);
    memcpy(arena->peak, arena->live, sizeof arena->peak);
    return true;
}

void footprint_note_extent(neap_ctx *ctx, const struct extent *extent) {
    if (ctx->transcript)
        add_span(&ctx->transcript->footprint, span_of(extent));
}

static struct resident *resident_for(const struct footprint *footprint, const struct tensor *x) {
    bool was_there = x->slot < footprint->resident_count &&
                     footprint->residents[x->slot].handle.generation == x->generation;
    return was_there ? &footprint->residents[x->slot] : NULL;
}

bool is_resident(const struct tensor *x) {
    return x->ctx->transcript && resident_for(&x->ctx->transcript->footprint, x);
}

void footprint_mark_used(const struct tensor *x) {
    if (is_resident(x))
        x->ctx->transcript->footprint.residents[x->slot].is_used = true;
}

static bool is_among(const struct tensor *x, struct tensor *const *tensors, int count) {
    for (int i = 0; i < count; i++)
        if (tensors[i] == x)
            return true;
    return false;
}

static bool left_tensors_alone(const neap_ctx *ctx, const struct footprint *footprint,
                               struct tensor *const *outputs, int count) {
    for (uint32_t slot = 0; slot < ctx->handles.used; slot++) {
        const struct tensor *x = tensor_in_slot(ctx, slot);
        if (x && !resident_for(footprint, x) && !is_among(x, outputs, count))
            return false;
    }
    for (size_t i = 0; i < footprint->resident_count; i++) {
        neap_tensor handle = footprint->residents[i].handle;
        if (!neap_is_none(handle) && !neap_is_live(handle))
            return false;
    }
    return true;
}

static void keep_used_residents(const neap_ctx *ctx, struct footprint *footprint) {
    size_t kept = 0;
    for (uint32_t slot = 0; slot < footprint->resident_count; slot++) {
        struct resident resident = footprint->residents[slot];
        if (!resident.is_used || !resident.data)
            continue;
        resident.is_written = tensor_in_slot(ctx, slot)->buffer->version != resident.version;
        footprint->residents[kept++] = resident;
    }
    footprint->resident_count = kept;
    void *smaller = realloc(footprint->residents, (kept + 1) * sizeof *footprint->residents);
    footprint->residents = smaller ? smaller : footprint->residents;
}

bool footprint_end(neap_ctx *ctx, struct footprint *footprint, struct tensor *const *outputs,
                   int count) {
    int64_t *peak = ctx->arena.peak;
    for (int kind = 0; kind < ARENA_TALLIES; kind++) {
        footprint->rise[kind] = peak[kind] - footprint->earlier_live[kind];
        if (footprint->earlier_peak[kind] > peak[kind])
            peak[kind] = footprint->earlier_peak[kind];
    }
    if (!is_healthy(ctx) || !left_tensors_alone(ctx, footprint, outputs, count))
        return false;
    keep_used_residents(ctx, footprint);
    footprint->outputs = berths_of(outputs, count);
    footprint->output_count = count;
    return footprint->inputs && footprint->outputs && !footprint->is_incomplete;
}

void footprint_free(struct footprint *footprint) {
    free(footprint->spans);
    free(footprint->residents);
    free(footprint->inputs);
    free(footprint->outputs);
}

bool footprint_is_intact(const struct footprint *footprint) {
    for (size_t i = 0; i < footprint->resident_count; i++) {
        const struct resident *resident = &footprint->residents[i];
        neap_tensor handle = resident->handle;
        if (!neap_is_live(handle) ||
            tensor_in_slot(handle.ctx, handle.slot)->buffer->data != resident->data)
            return false;
    }
    return true;
}
