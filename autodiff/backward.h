/* The backward pass, and the calls with which a derivative takes part in it. */
#ifndef NEAP_AUTODIFF_BACKWARD_H
#define NEAP_AUTODIFF_BACKWARD_H

#include "autodiff/query.h"

/* The gradient for an output, with any strides. NULL only for some of several outputs. */
static inline const struct tensor *output_gradient(const struct node *node, int port) {
    return node->outputs[port].gradient;
}

/* Frees it early, in a derivative that goes on long after it has read it. */
static inline void drop_output_gradient(struct node *node, int port) {
    tensor_release(node->outputs[port].gradient);
    node->outputs[port].gradient = NULL;
}

/* NULL if the op saved nothing there. No derivative runs if a saved tensor has been overwritten. */
static inline const struct tensor *saved(const struct node *node, int slot) {
    return node->saved[slot].tensor;
}

/* Frees it early, to make room for what the derivative goes on to compute. */
static inline void drop_saved(struct node *node, int slot) {
    if (keeps_tape(node->ctx))
        return;
    tensor_release(node->saved[slot].tensor);
    node->saved[slot].tensor = NULL;
}

/* The dtype and shape of an input that the node wants. */
static inline const struct port *input_port(const struct node *node, int input) {
    return &node->inputs[input].node->outputs[node->inputs[input].port];
}

/* Adds to the gradient of an input, summing over the axes that it was broadcast along. Does nothing
 * if the input is not wanted, or for NULL. */
void give(struct node *node, int input, const struct tensor *gradient);

/* Whether some of the gradient of an input that is no variable has arrived. */
bool has_gradient_waiting(const struct node *node, int input);

/* Whether what is given for a wanted input becomes its gradient, with nothing to add it to. */
bool starts_gradient(const struct node *node, int input);

/* The dense tensor that gathers an input's gradient, for a kernel to add to. NULL if not wanted. */
struct tensor *accumulator(struct node *node, int input);

/* The same for a kernel that can also overwrite, which saves zeroing a variable's gradient for its
 * first arrival. That one finds *is_blank true, and must write every element. */
struct tensor *accumulator_or_blank(struct node *node, int input, bool *is_blank);

/* That blank, or else NULL. */
struct tensor *claim_blank(struct node *node, int input);

/* Fails if an earlier backward pass has freed the node. */
bool require_unspent(const struct node *node);

/* That a gradient can start from the tensor. */
bool require_differentiable(const struct tensor *output);

/* A node whose inputs are `outputs`, for backward_run to start from. The caller releases it. */
struct node *backward_root(neap_ctx *ctx, const struct tensor *const *outputs, int count);

/* Sends one gradient, or NULL, to each input of the root, and runs every node that they reach,
 * newest first. Passes nest: a derivative may run one of its own. */
void backward_run(struct node *root, const struct tensor *const *gradients);

/* Told that the outermost pass is done with all that the forward pass did from `time` on: it will
 * neither read a tensor that was first read since, nor add to its gradient. */
struct backward_listener {
    void (*reached)(struct backward_listener *listener, uint64_t time);
    /* Told first that it is about to do that much, so as to wish for buffers. May be NULL. */
    void (*approaching)(struct backward_listener *listener, uint64_t time);
    struct backward_listener *next;
};

/* Removing one that is not listening does nothing. */
void backward_add_listener(neap_ctx *ctx, struct backward_listener *listener);
void backward_remove_listener(neap_ctx *ctx, const struct backward_listener *listener);

/* Called between nodes. A node that stands for many steps may also call it between those. */
void backward_reached(neap_ctx *ctx, uint64_t time);

/* For a node that will call pager_turn next. */
void backward_approaching(neap_ctx *ctx, uint64_t time);

/* first_read is when an op first took x, or any view of it, after this call. 0 if none has. */
static inline void watch_first_read(const struct tensor *x) {
    x->buffer->first_read = UINT64_MAX;
}

static inline uint64_t first_read(const struct tensor *x) {
    return x->buffer->first_read == UINT64_MAX ? 0 : x->buffer->first_read;
}

static inline bool is_read_before(const struct tensor *x, uint64_t time) {
    return x->buffer->first_read < time;
}

#endif
