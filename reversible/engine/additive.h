/* What the blocks share that change one stream in place, by a branch of others. */
#ifndef NEAP_REVERSIBLE_ENGINE_ADDITIVE_H
#define NEAP_REVERSIBLE_ENGINE_ADDITIVE_H

#include "reversible/engine/block.h"

/* The streams that its branch reads. A scaled block's last input is the target, for its shape. */
static inline int block_sources(const struct block *block) {
    return block->signature.inputs - (block->type == &scaled_block);
}

struct chunks plan_stream_chunks(const struct pass *pass, const struct block *block);

/* Makes the target its own. The other streams are only read, and so may stay shared. */
void prepare_streams(struct pass *pass, const struct block *block);

/* Gives each source that needs a gradient one of its own, to add to. */
void prepare_gradients(struct pass *pass, const struct block *block);

#endif
