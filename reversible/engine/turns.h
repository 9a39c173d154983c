/* Tells the pager what each block of a pass needs, a block ahead of the arithmetic. */
#ifndef NEAP_REVERSIBLE_ENGINE_TURNS_H
#define NEAP_REVERSIBLE_ENGINE_TURNS_H

#include "reversible/engine/pass.h"

/* Before a block runs. An index past the end, or before the start, is for when all have. */
void turn_forward(const struct pass *pass, int64_t index);
void turn_backward(const struct pass *pass, int64_t index);

/* What the block keeps of its inputs may leave the arena, until it is released. */
void admit_inputs(const struct block *block);
void discharge_inputs(const struct block *block);

#endif
