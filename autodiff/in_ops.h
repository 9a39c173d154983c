/* Derivatives that can be differentiated again, because they are recorded as they run. A node's
 * type gives one in one of three ways:
 *
 * - `in_ops` computes it with recorded ops, from the handles below, and calls give_handle.
 * - `in_ops` records a plain form of a fused op, in simpler ops, and calls splice.
 * - `tangent` applies a linear op again. The derivative of its transpose is then the op itself. */
#ifndef NEAP_AUTODIFF_IN_OPS_H
#define NEAP_AUTODIFF_IN_OPS_H

#include "autodiff/backward.h"
#include "neap/ops.h"

static inline bool records_derivatives(const neap_ctx *ctx) {
    return own_query(ctx) && own_query(ctx)->records && is_recording(ctx);
}

/* Runs that derivative of a node, with recording on. */
void run_in_ops(struct node *node);

/* NEAP_NONE where none has arrived. */
static inline neap_tensor gradient_handle(const struct node *node, int port) {
    return handle_of(output_gradient(node, port));
}

/* A view of `value` that stands on the tape where that input or output does. It may have been
 * reshaped or broadcast. For NULL these give zeros if a gradient flows there, and else NEAP_NONE.
 */
neap_tensor as_input(const struct node *node, int input, const struct tensor *value);
neap_tensor as_output(struct node *node, int port, const struct tensor *value);

static inline neap_tensor saved_input(const struct node *node, int slot, int input) {
    return as_input(node, input, saved(node, slot));
}

static inline neap_tensor saved_output(struct node *node, int slot, int port) {
    return as_output(node, port, saved(node, slot));
}

/* As `give`. The gradient may also be the input's in another shape. NEAP_NONE gives nothing. */
void give_handle(struct node *node, int input, neap_tensor gradient);

/* The derivative of an op that changes nothing. */
void pass_gradient_on(struct node *node);

/* Sends an output's gradient to its plain form, whose nodes are the newest and so run next. */
void splice(struct node *node, int port, neap_tensor plain);

/* For `give`: sum, which may be NULL, plus the term summed to that shape. */
struct tensor *add_in_ops(const struct tensor *sum, const struct tensor *term, neap_shape shape);

#endif
