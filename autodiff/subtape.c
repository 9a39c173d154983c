/* Sub-tapes. */
#include "autodiff/subtape.h"

#include "autodiff/backward.h"

void subtape_begin(neap_ctx *ctx, struct subtape *subtape, struct tensor *const *inputs,
                   const bool *wanted, int count) {
    static const struct node_type entry_type = {.name = "a block's input"};
    *subtape = (struct subtape){.outer_region = tape_of(ctx)->region};
    tape_of(ctx)->region = ++ctx->clock;
    subtape->entry = node_new(ctx, &entry_type, NULL, 0, count);
    for (int i = 0; subtape->entry && i < count; i++)
        if (wanted[i])
            node_attach(subtape->entry, i, inputs[i]);
}

void subtape_end(neap_ctx *ctx, struct subtape *subtape, const struct tensor *const *outputs,
                 int count) {
    if (any_needs_gradient(outputs, count))
        subtape->root = backward_root(ctx, outputs, count);
    tape_of(ctx)->region = subtape->outer_region;
}

void subtape_gather_in(struct subtape *subtape, int input, const struct tensor *sums) {
    if (!subtape->entry || !sums)
        return;
    subtape->entry->outputs[input].gradient = tensor_hold(sums);
    subtape->entry->outputs[input].adds_in_place = subtape->entry->outputs[input].gradient != NULL;
}

void subtape_backward(struct subtape *subtape, const struct tensor *const *gradients) {
    if (subtape->root)
        backward_run(subtape->root, gradients);
}

const struct tensor *subtape_input_gradient(const struct subtape *subtape, int input) {
    const struct node *entry = subtape->entry;
    return entry && input < entry->output_count ? output_gradient(entry, input) : NULL;
}

void subtape_free(struct subtape *subtape) {
    node_release(subtape->root);
    node_release(subtape->entry);
    *subtape = (struct subtape){0};
}
