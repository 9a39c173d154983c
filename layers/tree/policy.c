/* Finds the policy that a layer follows, and keeps the planner's survey of it. */
#include "layers/tree/policy.h"

#include "budget/dry_run.h"
#include "layers/tree/tree.h"

neap_policy layer_chosen_policy(const neap_layer *layer) {
    const neap_ctx *ctx = layer->ctx;
    if (ctx->tree->forced_policy != NEAP_POLICY_INHERIT)
        return ctx->tree->forced_policy;
    while (layer->parent && layer->policy == NEAP_POLICY_INHERIT)
        layer = layer->parent;
    if (layer->policy == NEAP_POLICY_INHERIT && ctx->budget != NEAP_NO_BUDGET)
        return NEAP_POLICY_AUTO;
    return layer->policy;
}

neap_policy layer_policy(neap_layer *layer) {
    neap_policy policy = layer_chosen_policy(layer);
    if (policy == NEAP_POLICY_AUTO && layer->is_planned_stored)
        policy = NEAP_POLICY_STORE;
    bool is_stored = policy == NEAP_POLICY_STORE || policy == NEAP_POLICY_INHERIT;
    if (layer->survey.policy == NEAP_POLICY_INHERIT) /* or its stack has said more exactly */
        survey_policy(layer, is_stored ? NEAP_POLICY_STORE : NEAP_POLICY_RECOMPUTE);
    return policy;
}

static bool is_surveyed(const neap_ctx *ctx) {
    return ctx->tree->is_surveyed && is_recording(ctx);
}

void survey_policy(neap_layer *layer, neap_policy policy) {
    if (is_surveyed(layer->ctx))
        layer->survey.policy = policy;
}

/* Subtracts the running totals before a call, and adds them after it. */
static void tally(neap_layer *layer, int sign) {
    layer->survey.flops += sign * layer->ctx->rehearsal->dry.flops;
    layer->survey.bytes += sign * layer->ctx->arena.live[NEAP_MEMORY_WORKING];
}

void survey_begin_call(neap_layer *layer) {
    if (is_surveyed(layer->ctx))
        tally(layer, -1);
}

void survey_end_call(neap_layer *layer, struct tensor *const *outputs, int count) {
    if (!is_surveyed(layer->ctx))
        return;
    tally(layer, 1);
    for (int i = 0; is_healthy(layer->ctx) && i < count; i++)
        layer->survey.bytes -= outputs[i]->count * (int64_t)neap_dtype_size(outputs[i]->dtype);
}

void neap_set_policy(neap_layer *layer, neap_policy policy) {
    if (!layer_healthy_context(layer))
        return;
    if ((unsigned)policy > NEAP_POLICY_AUTO) {
        fail_at(layer->ctx, layer->path, NEAP_ERROR_ARGUMENT, "%d is not a policy", (int)policy);
        return;
    }
    layer->ctx->revision += layer->policy != policy;
    layer->ctx->tree->has_auto |= policy == NEAP_POLICY_AUTO;
    layer->policy = policy;
}

const char *neap_policy_name(neap_policy policy) {
    static const char *const names[] = {[NEAP_POLICY_INHERIT] = "inherit",
                                        [NEAP_POLICY_STORE] = "store",
                                        [NEAP_POLICY_RECOMPUTE] = "recompute",
                                        [NEAP_POLICY_REVERSE] = "reverse",
                                        [NEAP_POLICY_AUTO] = "auto"};
    return (unsigned)policy < COUNT_OF(names) ? names[policy] : "?";
}
