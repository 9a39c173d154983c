/* Finds a block's weights, and guesses which block comes next. A wrong guess costs only time, since
 * a buffer that nobody wished for still comes when it is used. */
#include "reversible/engine/turns.h"
#include "autodiff/backward.h"

#include <stdlib.h>

/* Blocks further down take turns of their own. */
static void wish_for_weights(const neap_layer *layer, wish_function *wish) {
    for (int i = 0; i < layer->member_count; i++)
        wish(layer->ctx, layer->members[i].tensor->buffer);
    for (int i = 0; i < layer->child_count; i++)
        if (!layer->children[i]->wrapper.forward && !layer->children[i]->type->runs_blocks)
            wish_for_weights(layer->children[i], wish);
}

static void wish_for_block(const struct block *block, wish_function *wish) {
    for (int i = 0; block->before && i < block->before->count; i++)
        wish(block->layer->ctx, block->before->at[i] ? block->before->at[i]->buffer : NULL);
    if (!block->layer->type->runs_blocks)
        wish_for_weights(block->layer, wish);
}

static int compare_numbers(const void *left, const void *right) {
    const neap_layer *a = *(neap_layer *const *)left, *b = *(neap_layer *const *)right;
    return (a->number > b->number) - (a->number < b->number);
}

/* The next of a marked layer's siblings, if that is marked too. */
static const neap_layer *marked_after(const neap_layer *layer) {
    const neap_layer *parent = layer->parent;
    neap_layer **found = parent && parent->child_count > 0
                             ? bsearch(&layer, parent->children, (size_t)parent->child_count,
                                       sizeof(neap_layer *), compare_numbers)
                             : NULL;
    bool has_next = found && found + 1 < parent->children + parent->child_count;
    return has_next && found[1]->wrapper.forward ? found[1] : NULL;
}

void turn_forward(const struct pass *pass, int64_t index) {
    const struct block *blocks = pass->list.blocks;
    int64_t count = pass->list.count;
    if (count == 0 || !pager_is_streaming(pass->ctx))
        return;
    const neap_layer *next = index + 1 < count                 ? blocks[index + 1].layer
                             : blocks[0].type == &marked_block ? marked_after(blocks[0].layer)
                                                               : NULL;
    if (index < count)
        wish_for_block(&blocks[index], pager_wish);
    else if (next)
        return; /* whose own turn follows */
    if (next && !next->type->runs_blocks)
        wish_for_weights(next, pager_wish_ahead);
    pager_turn(pass->ctx);
}

/* The block that backward comes to after the one at `index`, or NULL. */
static const struct block *block_before(const struct pass *pass, int64_t index) {
    if (index > pass->first_unwound)
        return &pass->list.blocks[index - 1];
    const struct pass *earlier = pass_of(pass->node->inputs[0].node);
    return earlier && earlier->list.count > 0 ? &earlier->list.blocks[earlier->list.count - 1]
                                              : NULL;
}

void turn_backward(const struct pass *pass, int64_t index) {
    if (!pager_is_streaming(pass->ctx))
        return;
    const struct block *next = block_before(pass, index);
    if (index >= pass->first_unwound) {
        wish_for_block(&pass->list.blocks[index], pager_wish);
        backward_approaching(pass->ctx, pass->list.blocks[index].time);
    } else if (next) {
        return;
    }
    if (next)
        wish_for_block(next, pager_wish_ahead);
    pager_turn(pass->ctx);
}

/* A tape may outlive its layers, so the context is the tensor's. */
static void visit_inputs(const struct block *block, void (*visit)(neap_ctx *, struct buffer *)) {
    for (int i = 0; block->before && i < block->before->count; i++) {
        const struct tensor *input = block->before->at[i];
        if (input)
            visit(input->ctx, input->buffer);
    }
}

void admit_inputs(const struct block *block) {
    visit_inputs(block, pager_admit_input);
}

void discharge_inputs(const struct block *block) {
    visit_inputs(block, pager_discharge_input);
}
