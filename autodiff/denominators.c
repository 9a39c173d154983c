/* Collects the denominators of a loss's means, and finds those that it uses. */
#include "autodiff/denominators.h"

#include "autodiff/variable.h"

#include <stdlib.h>

/* A block's pass may run again after an overflow. */
static bool is_known_in_block(const struct denominators *denominators, const char *path) {
    for (int i = 0; i < denominators->count; i++)
        if (denominators->at[i].is_in_block && denominators->at[i].path == path)
            return true;
    return false;
}

void denominators_add(const struct tensor *mean, const struct tensor *value, int64_t terms) {
    const struct node *node = node_of(mean);
    struct denominators *all = node ? tape_of(node->ctx)->denominators : NULL;
    if (!all || (node->region != 0 && is_known_in_block(all, node->path)))
        return;
    struct denominator *grown = host_grow(node->ctx, all->at, (size_t)all->count, sizeof *grown);
    if (!grown)
        return;
    all->at = grown;
    /* The tape outside a block does not lead into it, so a mean in one is taken to be used. */
    bool is_in_block = node->region != 0;
    all->at[all->count++] = (struct denominator){tensor_hold(value), terms,       node->time,
                                                 node->path,         is_in_block, is_in_block};
}

static bool use_if_mean(struct denominators *denominators, const struct node *node) {
    for (int i = 0; i < denominators->count; i++)
        if (denominators->at[i].time == node->time)
            return denominators->at[i].is_used = true;
    return false;
}

/* Lists the nodes from the loss down to its means and its layers, linked through `left`. */
static bool reaches_layer(struct denominators *denominators, struct node *loss) {
    bool has_reached = false;
    loss->left = NULL;
    for (struct node *node = loss, *last = loss; node; node = node->left) {
        if (use_if_mean(denominators, node) || node->is_spent)
            continue;
        if (*node->path && shape_count(node->outputs[0].shape) > 1) {
            has_reached = true;
            continue;
        }
        for (int i = 0; i < node->input_count; i++) {
            struct node *input = node->inputs[i].node;
            if (!input || input->is_queued || is_variable(input))
                continue;
            input->is_queued = true;
            input->left = NULL;
            last = last->left = input;
        }
    }
    for (struct node *node = loss->left; node; node = node->left)
        node->is_queued = false;
    return has_reached;
}

bool denominators_keep_used(struct denominators *denominators, const struct tensor *loss) {
    bool has_reached = node_of(loss) && reaches_layer(denominators, node_of(loss));
    int kept = 0;
    for (int i = 0; i < denominators->count; i++) {
        struct denominator each = denominators->at[i];
        has_reached &= !each.is_in_block; /* what was reached may be that block */
        if (each.is_used)
            denominators->at[kept++] = each;
        else
            tensor_release(each.value);
    }
    denominators->count = kept;
    return has_reached;
}

void denominators_free(struct denominators *denominators) {
    for (int i = 0; i < denominators->count; i++)
        tensor_release(denominators->at[i].value);
    free(denominators->at);
    *denominators = (struct denominators){0};
}
