/* The plain form of a pass: its blocks as ordinary ops on floats, whole and stored, with the keys
 * of the first pass. A second derivative goes through that. */
#ifndef NEAP_REVERSIBLE_ENGINE_PLAIN_H
#define NEAP_REVERSIBLE_ENGINE_PLAIN_H

#include "reversible/engine/pass.h"

/* For a pass that has only listed its blocks. Returns the count of outputs, with the side ones. */
int call_plain_pass(struct pass *pass, const neap_tensor *inputs, neap_tensor *outputs);

/* The `in_ops` of a pass's node. */
void splice_plain_pass(struct node *node);

/* It changes when any of the blocks' parameters does. */
uint64_t weights_version(const struct pass *pass);

#endif
