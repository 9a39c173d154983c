/* Takes a run's footprint. capture/reservation.c makes room for it again. */
#include "capture/footprint.h"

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

static struct placement *placements_of(struct tensor *const *tensors, int count) {
    struct placement *placements = host_allocate(NULL, (size_t)count, sizeof *placements);
    for (int i = 0; placements && i < count; i++) {
        const struct tensor *x = tensors[i];
        if (x)
            placements[i] = (struct placement){.dtype = x->dtype, .shape = x->shape};
        if (x && x->buffer->extent) {
            placements[i].offset = x->buffer->extent->offset;
            placements[i].bytes = x->buffer->extent->bytes;
        }
    }
    return placements;
}

bool footprint_begin(neap_ctx *ctx, struct footprint *footprint, struct tensor *const *inputs,
                     int count) {
    *footprint = (struct footprint){
        .externals = host_allocate(ctx, handles_of(ctx)->used, sizeof(struct external_tensor)),
        .external_count = handles_of(ctx)->used,
        .inputs = placements_of(inputs, count),
        .input_count = count};
    for (int i = 0; i < count; i++)
        if (inputs[i] && inputs[i]->buffer->extent)
            add_span(footprint, span_of(inputs[i]->buffer->extent));
    if (!is_healthy(ctx))
        return false;
    for (uint32_t slot = 0; slot < handles_of(ctx)->used; slot++) {
        const struct tensor *x = tensor_in_slot(ctx, slot);
        if (x)
            footprint->externals[slot] =
                (struct external_tensor){.handle = handle_of(x),
                                         .data = x->buffer->data,
                                         .version = x->buffer->version,
                                         .settings = variable_settings_of(x)};
    }
    for (int i = 0; i < count; i++)
        if (inputs[i]) /* a launch brings its own */
            footprint->externals[inputs[i]->slot].data = NULL;

    struct arena *arena = &ctx->arena;
    memcpy(footprint->earlier_live, arena->live, sizeof arena->live);
    memcpy(footprint->earlier_peak, arena->peak, sizeof arena->peak);
    memcpy(arena->peak, arena->live, sizeof arena->peak);
    return true;
}

void footprint_add_extent(struct footprint *footprint, const struct extent *extent) {
    add_span(footprint, span_of(extent));
}

struct external_tensor *footprint_find(const struct footprint *footprint, neap_tensor x) {
    bool was_there = x.ctx && x.slot < footprint->external_count &&
                     footprint->externals[x.slot].handle.generation == x.generation;
    return was_there ? &footprint->externals[x.slot] : NULL;
}

static bool is_among(const struct tensor *x, struct tensor *const *tensors, int count) {
    for (int i = 0; i < count; i++)
        if (tensors[i] == x)
            return true;
    return false;
}

static bool left_tensors_alone(const neap_ctx *ctx, const struct footprint *footprint,
                               struct tensor *const *outputs, int count) {
    for (uint32_t slot = 0; slot < handles_of(ctx)->used; slot++) {
        const struct tensor *x = tensor_in_slot(ctx, slot);
        if (x && !footprint_find(footprint, handle_of(x)) && !is_among(x, outputs, count))
            return false;
    }
    for (size_t i = 0; i < footprint->external_count; i++) {
        neap_tensor handle = footprint->externals[i].handle;
        if (!neap_is_none(handle) && !neap_is_live(handle))
            return false;
    }
    return true;
}

static void keep_used_externals(const neap_ctx *ctx, struct footprint *footprint) {
    size_t kept = 0;
    for (uint32_t slot = 0; slot < footprint->external_count; slot++) {
        struct external_tensor external = footprint->externals[slot];
        if (!external.is_used || !external.data)
            continue;
        external.is_written = tensor_in_slot(ctx, slot)->buffer->version != external.version;
        footprint->externals[kept++] = external;
    }
    footprint->external_count = kept;
    void *smaller = realloc(footprint->externals, (kept + 1) * sizeof *footprint->externals);
    footprint->externals = smaller ? smaller : footprint->externals;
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
    keep_used_externals(ctx, footprint);
    footprint->outputs = placements_of(outputs, count);
    footprint->output_count = count;
    return footprint->inputs && footprint->outputs && !footprint->is_incomplete;
}

void footprint_free(struct footprint *footprint) {
    free(footprint->spans);
    free(footprint->externals);
    free(footprint->inputs);
    free(footprint->outputs);
}

bool footprint_is_intact(const struct footprint *footprint) {
    for (size_t i = 0; i < footprint->external_count; i++) {
        const struct external_tensor *external = &footprint->externals[i];
        neap_tensor handle = external->handle;
        if (!neap_is_live(handle) ||
            tensor_in_slot(handle.ctx, handle.slot)->buffer->data != external->data)
            return false;
    }
    return true;
}

bool footprint_has_same_settings(const struct footprint *footprint) {
    for (size_t i = 0; i < footprint->external_count; i++) {
        const struct external_tensor *external = &footprint->externals[i];
        struct variable_settings now =
            variable_settings_of(tensor_in_slot(external->handle.ctx, external->handle.slot));
        if (memcmp(&now, &external->settings, sizeof now) != 0)
            return false;
    }
    return true;
}
