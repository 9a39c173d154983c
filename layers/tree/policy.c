/* Finds the policy that a layer follows. */
#include "layers/tree/policy.h"

#include "layers/tree/tree.h"

neap_policy layer_chosen_policy(const neap_layer *layer) {
    const neap_ctx *ctx = layer->ctx;
    if (tree_of(ctx)->forced_policy != NEAP_POLICY_INHERIT)
        return tree_of(ctx)->forced_policy;
    while (layer->parent && layer->policy == NEAP_POLICY_INHERIT)
        layer = layer->parent;
    if (layer->policy == NEAP_POLICY_INHERIT && ctx->budget != NEAP_NO_BUDGET)
        return NEAP_POLICY_AUTO;
    return layer->policy;
}

neap_policy layer_policy(const neap_layer *layer) {
    const struct tree *tree = tree_of(layer->ctx);
    neap_policy policy = layer_chosen_policy(layer);
    if (policy == NEAP_POLICY_AUTO && tree->chooser && tree->chooser->stores(tree->chooser, layer))
        policy = NEAP_POLICY_STORE;
    bool is_stored = policy == NEAP_POLICY_STORE || policy == NEAP_POLICY_INHERIT;
    if (tree->listener)
        tree->listener->decided(tree->listener, layer,
                                is_stored ? NEAP_POLICY_STORE : NEAP_POLICY_RECOMPUTE, false);
    return policy;
}

void neap_set_policy(neap_layer *layer, neap_policy policy) {
    if (!layer_healthy_context(layer))
        return;
    if ((unsigned)policy > NEAP_POLICY_AUTO) {
        fail_at(layer->ctx, layer->path, NEAP_ERROR_ARGUMENT, "%d is not a policy", (int)policy);
        return;
    }
    tree_of(layer->ctx)->has_auto |= policy == NEAP_POLICY_AUTO;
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
