/* Plans a pass. */
#include "reversible/engine/block_list.h"

#include "layers/sequential.h"
#include "layers/tree/tree.h"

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

static struct block *append(struct block_list *list, struct block block) {
    struct block *blocks = is_healthy(list->ctx) ? host_grow(list->ctx, list->blocks,
                                                             (size_t)list->count, sizeof block)
                                                 : NULL;
    if (!blocks)
        return NULL;
    list->blocks = blocks;
    block.chunks = ONE_CHUNK;
    blocks[list->count] = block;
    return &blocks[list->count++];
}

struct block *block_list_add(struct block_list *list, const struct block_type *type,
                             neap_layer *layer, const struct placement *caller) {
    struct signature signature = layer_signature(layer);
    if (signature.outputs + signature.side_outputs > NEAP_MAX_PORTS)
        fail_at(list->ctx, layer->path, NEAP_ERROR_SHAPE,
                "a call has at most %d outputs, side outputs included", NEAP_MAX_PORTS);
    neap_policy policy = layer_policy(layer);
    if (policy != NEAP_POLICY_STORE && policy != NEAP_POLICY_RECOMPUTE)
        policy = type->is_reversible ? NEAP_POLICY_REVERSE : NEAP_POLICY_RECOMPUTE;
    return append(list, (struct block){.type = type,
                                       .layer = layer,
                                       .signature = signature,
                                       .placement = place(layer, signature, caller),
                                       .policy = policy});
}

void block_list_add_rearrangement(struct block_list *list, neap_layer *layer,
                                  layer_function *forward, layer_function *inverse, int inputs,
                                  int outputs) {
    append(list, (struct block){.type = &rearranging_block,
                                .layer = layer,
                                .signature = {.inputs = inputs, .outputs = outputs},
                                .policy = NEAP_POLICY_STORE,
                                .forward = forward,
                                .inverse = inverse});
}

void block_list_add_custom(struct block_list *list, neap_layer *layer,
                           const struct placement *caller, double tolerance,
                           one_pass_function *one_pass) {
    struct block *block = block_list_add(list, &invertible_block, layer, caller);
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

void list_exact_layer(struct block_list *list, neap_layer *layer, const struct placement *caller) {
    block_list_add_custom(list, layer, caller, 0, NULL);
}

void block_list_add_marked(struct block_list *list, neap_layer *layer,
                           const struct placement *own) {
    struct block *block = block_list_add(list, &marked_block, layer, own);
    if (!block)
        return;
    /* The layer's call is under way, so it has its key and its side inputs already. */
    block->placement = *own;
    block->forward = layer->type->forward;
    list->width = block->signature.outputs;
}

void block_list_add_layers(struct block_list *list, neap_layer *const *layers, int count,
                           const struct placement *caller) {
    for (int i = 0; i < count && is_healthy(list->ctx); i++) {
        neap_layer *layer = layers[i];
        struct signature signature = layer_signature(layer);
        if (!child_check_width(layer, signature.inputs, list->width))
            return;
        if (layer->type->inverse)
            ((const struct reversible_type *)layer->type)->list(list, layer, caller);
        else
            block_list_add(list, &ordinary_block, layer, caller);
        list->width = signature.outputs;
    }
}

void block_list_add_steps(struct block_list *list, const struct looping *loop,
                          const struct placement *inside) {
    struct placement own = *inside;
    for (int64_t step = 0; step < loop->steps && is_healthy(list->ctx); step++) {
        own.key = neap_fold_key(inside->key, (uint64_t)step);
        own.step = loop->inputs || loop->outputs ? step : inside->step;
        block_list_add_layers(list, loop->layer->children, loop->layer->child_count, &own);
        if (loop->outputs > 0)
            append(list, (struct block){.type = &step_end_block,
                                        .layer = loop->layer,
                                        .placement = own,
                                        .policy = NEAP_POLICY_STORE});
    }
}

void block_list_finish(struct block_list *list) {
    struct call_listener *listener = tree_of(list->ctx)->listener;
    double drift = 0;
    for (int64_t i = list->count - 1; i >= 0; i--) {
        struct block *block = &list->blocks[i];
        block->drift = drift;
        if (block->policy == NEAP_POLICY_REVERSE)
            drift += block->own_tolerance;
        if (listener && !block->type->only_moves)
            listener->decided(listener, block->layer, block->policy, true);
        block->first_checksum = list->checksum_count;
        if (block->policy != NEAP_POLICY_STORE)
            list->checksum_count += block->type->checksums;
    }
}
