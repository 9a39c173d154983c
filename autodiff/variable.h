/* Variables: the leaves of the tape, which collect gradients from one backward pass to the next. */
#ifndef NEAP_AUTODIFF_VARIABLE_H
#define NEAP_AUTODIFF_VARIABLE_H

#include "autodiff/node.h"

/* Makes a dense float tensor a trainable variable whose gradient is of that kind, and returns it.
 */
struct tensor *variable_make(struct tensor *x, neap_memory_kind gradient_kind);

bool is_variable(const struct node *node);
bool require_variable(const struct tensor *x);

/* Whether gradients that reach it now are kept. */
bool variable_collects(const struct node *variable);

void variable_set_trainable(struct node *variable, bool trainable);

/* Allocates the gradient ahead of its first use. */
bool variable_reserve_gradient(struct node *variable);

/* The dense tensor that gradients are added to, or NULL on failure. */
struct tensor *variable_accumulator(struct node *variable);

/* What has arrived since it was last forgotten, or NULL if nothing has. */
struct tensor *variable_gradient(const struct node *variable);
void variable_forget_gradient(struct node *variable);

/* While the tape is probing, gradients go to `probe`, and variables without one collect nothing. */
void variable_set_probe(struct node *variable, struct tensor *probe);

#endif
