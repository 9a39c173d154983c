/* Plays graphs back: call by call, or with one graph from each barrier to the next. */
#include "capture/launch.h"

#include "reversible/engine/retry.h"

static uint64_t calls_so_far(const neap_ctx *ctx, const struct call_tally *tally) {
    return tally->counter->frame == ctx->top_frame.id ? tally->counter->calls[tally->training] : 0;
}

bool graph_applies(const neap_ctx *ctx, const struct captured_graph *graph) {
    /* A key tells a layer's calls within a step apart, and only its step can be moved. */
    for (size_t i = 0; graph->has_keys && i < graph->tally_count; i++)
        if (calls_so_far(ctx, &graph->tallies[i]) != graph->tallies[i].before)
            return false;
    for (size_t i = 0; i < graph->condition_count; i++)
        if (!graph->conditions[i].holds(ctx, graph->conditions[i].data))
            return false;
    return footprint_has_same_settings(&graph->footprint);
}

static void count_calls(neap_ctx *ctx, const struct captured_graph *graph) {
    for (size_t i = 0; i < graph->tally_count; i++) {
        const struct call_tally *tally = &graph->tallies[i];
        if (tally->counter->frame != ctx->top_frame.id)
            *tally->counter = (struct call_counter){.frame = ctx->top_frame.id};
        tally->counter->calls[tally->training] += tally->during;
    }
}

/* These two go from call *made up to the effect. */

static void call_in_turn(neap_ctx *ctx, const struct captured_graph *graph,
                         struct recorded_effect *until, size_t *made) {
    const struct fault *fault = fault_target(ctx).record;
    bool is_timed = observer_needs(ctx).timing;
    while (*made < until->position && is_healthy(ctx)) {
        const struct kernel_site *site = &graph->sites[*made];
        const struct device_call *call = &graph->calls[(*made)++];
        if (is_timed && site->kind)
            time_call(ctx, call, *site);
        else
            make_call(ctx, call);
        device_check(ctx);
        /* Whether an overflow is an error is for the next wait to say. */
        if (!ctx->device->queued && fault->code != FAULT_NONE && fault->code != FAULT_RANGE)
            context_synchronize(ctx);
    }
}

static void call_as_graph(neap_ctx *ctx, const struct captured_graph *graph,
                          struct recorded_effect *until, size_t *made) {
    struct device *device = ctx->device;
    if (!until->effect.is_barrier || *made == until->position)
        return;
    if (!until->graph)
        until->graph =
            device->backend->open_graph(device, graph->calls + *made, until->position - *made);
    if (until->graph)
        device->backend->launch_graph(device, until->graph);
    device_check(ctx);
    if (is_healthy(ctx))
        *made = until->position;
}

/* *made is the number of calls that were made. */
static bool run_all(neap_ctx *ctx, struct captured_graph *graph, size_t *made) {
    /* The device's own graph would hide the calls from a profile. */
    bool is_in_one = ctx->device->backend->open_graph && !observer_needs(ctx).timing;
    for (size_t i = 0; i < graph->effect_count; i++) {
        struct recorded_effect *until = &graph->effects[i];
        (is_in_one ? call_as_graph : call_in_turn)(ctx, graph, until, made);
        if (is_healthy(ctx))
            until->effect.run(ctx, until->effect.data);
        if (!is_healthy(ctx) || ctx->sync.fault.code == FAULT_RANGE)
            return false;
    }
    count_calls(ctx, graph);
    return true;
}

static void restore_backup(neap_ctx *ctx, const struct undo *undo) {
    const struct recorded_backup *recorded = undo->subject;
    const struct backup *backup = &recorded->backup;
    if (recorded->position <= *(const size_t *)undo->old)
        copy_regardless(ctx, backup->data, backup->copy, backup->bytes);
}

/* A launch that overflows is undone, and the host code is left to meet the overflow itself. */
bool graph_launch(neap_ctx *ctx, struct captured_graph *graph,
                  const struct transaction *transaction) {
    size_t mark = undo_begin(ctx), made = 0;
    for (size_t i = 0; i < graph->backup_count; i++)
        undo_add(ctx, (struct undo){
                          .revert = restore_backup, .subject = &graph->backups[i], .old = &made});
    bool has_finished = run_all(ctx, graph, &made);
    if (!has_finished)
        abandon_retry(ctx);
    undo_end(ctx, mark, has_finished && transaction_is_kept(ctx, transaction));
    return has_finished;
}
