/* Variables: the leaves of the tape, which collect gradients from one backward pass to the next. */
#ifndef NEAP_AUTODIFF_VARIABLE_H
#define NEAP_AUTODIFF_VARIABLE_H

#include "autodiff/node.h"

/* Makes a dense float tensor a trainable variable, and returns it. */
struct tensor *variable_make(struct tensor *x, neap_memory_kind gradient_kind);

bool is_variable(const struct node *node);
bool require_variable(const struct tensor *x);

struct variable_settings {
    bool is_trainable, prefers_rows;
};

/* All zero for a tensor that is no variable. */
struct variable_settings variable_settings_of(const struct tensor *x);

/* Whether gradients that reach it now are kept. */
bool variable_collects(const struct node *variable);

bool variable_is_trainable(const struct node *variable);
void variable_set_trainable(struct node *variable, bool trainable);

/* After this, the next variable_set_trainable allocates nothing. */
bool variable_reserve_switch(struct node *variable);

/* Allocates the gradient ahead of its first use, unless it is to be sparse. */
bool variable_reserve_gradient(struct node *variable);

/* The dense tensor that gradients are added to, or NULL on failure. */
struct tensor *variable_accumulator(struct node *variable);

/* The same tensor, not zeroed, for a caller that will write all of it. NULL unless it is stale. */
struct tensor *variable_claim_blank(struct node *variable);

/* Gives a stand-in a row-sparse gradient if `original` is a variable that asks for one. */
void variable_inherit_sparsity(struct node *variable, const struct node *original);

bool variable_prefers_rows(const struct node *variable);

/* Whether a gradient for some rows should go to variable_add_rows, and not to the accumulator. */
bool variable_takes_rows(const struct node *variable);
void variable_add_rows(struct node *variable, const struct tensor *indices,
                       const struct tensor *values);

/* What has arrived since it was last forgotten, dense or row-sparse, or NULL if nothing has. */
struct tensor *variable_gradient(struct node *variable);

bool variable_has_gradient(const struct node *variable);

/* The tape's `trainer` when that gradient began to arrive. */
const void *variable_trainer(const struct node *variable);

/* Multiplies it by a scalar of its dtype. */
void variable_scale_gradient(struct node *variable, const struct tensor *factor);

/* Whether some optimizer has it in its care. */
void variable_set_optimized(struct node *variable);
bool variable_is_optimized(const struct node *variable);

/* A dense gradient's memory stays for the next one, unless it is freed. */
void variable_forget_gradient(struct node *variable);
void variable_free_gradient(struct node *variable);

/* Frees what variable_reserve_gradient did not reserve, so that every step starts as the first. */
void variable_free_unreserved(struct node *variable);

/* Until a sealed gradient is reopened, adding to it is an error. Closing also frees it. */
void variable_seal(struct node *variable);
void variable_close(struct node *variable);
void variable_reopen(struct node *variable);

/* While the tape is probing, gradients go to `probe`, and older variables without one get none. */
void variable_set_probe(struct node *variable, struct tensor *probe);

#endif
