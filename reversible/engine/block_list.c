/* Plans a pass. */
#include "reversible/engine/block_list.h"

#include "layers/sequential.h"
#include "layers/tree/policy.h"

neap_layer *reversible_new(neap_layer *parent, const char *name,
                           const struct reversible_type *type) {
    neap_layer *layer = layer_new(parent, name, &type->base);
    if (layer)
        layer->inverse = type->inverse;
    return layer;
}

/* The caller's key, with the layer's share of its side inputs. */
static struct placement place(const neap_layer *layer, struct signature signature,
                              const struct placement *caller) {
    struct placement own = *caller;
    own.side_count = signature.side_inputs;
    for (int i = 0; i < own.side_count; i++) {
        int source = layer_side_source(layer, signature, i);
        own.sides[i] =
            (int8_t)(source >= 0 && source < caller->side_count ? caller->sides[source] : -1);
    }
    return own;
}

struct placement placement_inside(const neap_layer *container, const struct placement *caller) {
    struct placement own = place(container, layer_signature(container), caller);
    own.key = layer_call_key(container, caller->key, 0);
    return own;
}

static struct block *append(struct plan *plan, struct block block) {
    struct block *blocks = is_healthy(plan->ctx) ? host_grow(plan->ctx, plan->blocks,
                                                             (size_t)plan->count, sizeof block)
                                                 : NULL;
    if (!blocks)
        return NULL;
    plan->blocks = blocks;
    block.chunks = ONE_CHUNK;
    blocks[plan->count] = block;
    return &blocks[plan->count++];
}

struct block *plan_block(struct plan *plan, enum block_kind kind, neap_layer *layer,
                         const struct placement *caller) {
    struct signature signature = layer_signature(layer);
    if (signature.outputs + signature.side_outputs > NEAP_MAX_PORTS)
        fail_at(plan->ctx, layer->path, NEAP_ERROR_SHAPE,
                "a call has at most %d outputs, side outputs included", NEAP_MAX_PORTS);
    bool has_inverse = kind == BLOCK_HALF || kind == BLOCK_CUSTOM;
    neap_policy policy = layer_policy(layer);
    if (policy != NEAP_POLICY_STORE && policy != NEAP_POLICY_RECOMPUTE)
        policy = has_inverse ? NEAP_POLICY_REVERSE : NEAP_POLICY_RECOMPUTE;
    return append(plan, (struct block){.kind = kind,
                                       .layer = layer,
                                       .signature = signature,
                                       .placement = place(layer, signature, caller),
                                       .policy = policy});
}

void plan_rearrangement(struct plan *plan, neap_layer *layer, layer_function *forward,
                        layer_function *inverse, int inputs, int outputs) {
    append(plan, (struct block){.kind = BLOCK_REARRANGE,
                                .layer = layer,
                                .signature = {.inputs = inputs, .outputs = outputs},
                                .policy = NEAP_POLICY_STORE,
                                .forward = forward,
                                .inverse = inverse});
}

void plan_custom(struct plan *plan, neap_layer *layer, const struct placement *caller,
                 double tolerance, one_pass_function *one_pass) {
    struct block *block = plan_block(plan, BLOCK_CUSTOM, layer, caller);
    if (!block)
        return;
    block->own_tolerance = tolerance;
    block->one_pass = one_pass;
    /* The one-pass form has no use for a stored tape, and must run under every policy. */
    if ((one_pass && block->policy == NEAP_POLICY_STORE) ||
        (tolerance > 0 && block->policy == NEAP_POLICY_REVERSE &&
         layer_chosen_policy(layer) != NEAP_POLICY_REVERSE))
        block->policy = NEAP_POLICY_RECOMPUTE;
}

void plan_marked(struct plan *plan, neap_layer *layer, const struct placement *own) {
    struct block *block = plan_block(plan, BLOCK_MARKED, layer, own);
    if (!block)
        return;
    /* The layer's call is under way, so it has its key and its side inputs already. */
    block->placement = *own;
    block->forward = layer->type->forward;
    plan->width = block->signature.outputs;
}

void plan_layers(struct plan *plan, neap_layer *const *layers, int count,
                 const struct placement *caller) {
    for (int i = 0; i < count && is_healthy(plan->ctx); i++) {
        neap_layer *layer = layers[i];
        struct signature signature = layer_signature(layer);
        if (!child_check_width(layer, signature.inputs, plan->width))
            return;
        if (layer->inverse)
            ((const struct reversible_type *)layer->type)->plan(plan, layer, caller);
        else
            plan_block(plan, BLOCK_ORDINARY, layer, caller);
        plan->width = signature.outputs;
    }
}

void plan_finish(struct plan *plan) {
    double drift = 0;
    for (int64_t i = plan->count - 1; i >= 0; i--) {
        struct block *block = &plan->blocks[i];
        block->drift = drift;
        if (block->policy == NEAP_POLICY_REVERSE)
            drift += block->own_tolerance;
        if (block->kind != BLOCK_REARRANGE)
            survey_policy(block->layer, block->policy);
        block->first_checksum = plan->checksum_count;
        if (block->policy != NEAP_POLICY_STORE)
            plan->checksum_count += block->kind == BLOCK_HALF ? 1 : 2;
    }
}
