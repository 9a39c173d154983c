/* Plays transcripts back: call by call, or with one graph from each barrier to the next. */
#include "capture/launch.h"

static uint64_t calls_so_far(const neap_ctx *ctx, const struct call_tally *tally) {
    return tally->counter->frame == ctx->top_frame.id ? tally->counter->calls[tally->training] : 0;
}

bool playback_applies(const neap_ctx *ctx, const struct transcript *transcript) {
    /* A key tells a layer's calls within a step apart, and only its step can be moved. */
    for (size_t i = 0; transcript->has_keys && i < transcript->tally_count; i++)
        if (calls_so_far(ctx, &transcript->tallies[i]) != transcript->tallies[i].before)
            return false;
    for (size_t i = 0; i < transcript->condition_count; i++)
        if (!transcript->conditions[i].holds(ctx, transcript->conditions[i].data))
            return false;
    return true;
}

static void count_calls(neap_ctx *ctx, const struct transcript *transcript) {
    for (size_t i = 0; i < transcript->tally_count; i++) {
        const struct call_tally *tally = &transcript->tallies[i];
        if (tally->counter->frame != ctx->top_frame.id)
            *tally->counter = (struct call_counter){.frame = ctx->top_frame.id};
        tally->counter->calls[tally->training] += tally->during;
    }
}

/* These two go from call *made up to the cue. */

static void call_in_turn(neap_ctx *ctx, const struct transcript *transcript, const struct cue *cue,
                         size_t *made) {
    const struct fault *fault = fault_target(ctx).record;
    while (*made < cue->position && is_healthy(ctx)) {
        const struct kernel_site *site = &transcript->sites[*made];
        const struct device_call *call = &transcript->calls[(*made)++];
        if (ctx->observer && site->kind)
            observe_call(ctx, call, *site);
        else
            call->run(ctx->device, call->args, call->scratch);
        device_check(ctx);
        /* Whether an overflow is an error is for the next wait to say. */
        if (!ctx->device->queued && fault->code != FAULT_NONE && fault->code != FAULT_RANGE)
            context_synchronize(ctx);
    }
}

static void call_as_graph(neap_ctx *ctx, const struct transcript *transcript, struct cue *cue,
                          size_t *made) {
    struct device *device = ctx->device;
    if (!cue->is_barrier || *made == cue->position)
        return;
    if (!cue->graph)
        cue->graph =
            device->backend->open_graph(device, transcript->calls + *made, cue->position - *made);
    if (cue->graph)
        device->backend->launch_graph(device, cue->graph);
    device_check(ctx);
    if (is_healthy(ctx))
        *made = cue->position;
}

bool playback_run(neap_ctx *ctx, struct transcript *transcript, size_t *made) {
    *made = 0;
    for (size_t i = 0; i < transcript->cue_count; i++) {
        struct cue *cue = &transcript->cues[i];
        if (ctx->device->backend->open_graph && !ctx->observer) /* a graph hides its calls */
            call_as_graph(ctx, transcript, cue, made);
        else
            call_in_turn(ctx, transcript, cue, made);
        if (is_healthy(ctx))
            cue->run(ctx, cue->data);
        if (!is_healthy(ctx) || ctx->sync.fault.code == FAULT_RANGE)
            return false;
    }
    count_calls(ctx, transcript);
    return true;
}

void playback_undo(neap_ctx *ctx, const struct transcript *transcript, size_t made) {
    for (size_t i = 0; i < transcript->backup_count; i++) { /* from newest to oldest */
        const struct backup *backup = &transcript->backups[i];
        if (backup->position <= made)
            copy_regardless(ctx, backup->state, backup->copy, backup->bytes);
    }
}
