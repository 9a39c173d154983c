/* Turns a stack's layers into a flat list of blocks, and checks that their counts fit. */
#ifndef NEAP_REVERSIBLE_ENGINE_BLOCK_LIST_H
#define NEAP_REVERSIBLE_ENGINE_BLOCK_LIST_H

#include "reversible/engine/block.h"

struct plan {
    neap_ctx *ctx;
    struct block *blocks;
    int64_t count, checksum_count;
    bool ignores_one_pass; /* for a check of the one-pass forms against the plain ones */
    int width;             /* the streams after the last block, without any that are skipping it */
};

/* The type of every layer that has an inverse. */
struct reversible_type {
    struct layer_type base;
    layer_function *inverse;
    /* Adds the layer's blocks. `caller` is the placement of the container that holds it. */
    void (*plan)(struct plan *plan, neap_layer *layer, const struct placement *caller);
};

neap_layer *reversible_new(neap_layer *parent, const char *name,
                           const struct reversible_type *type);

void plan_layers(struct plan *plan, neap_layer *const *layers, int count,
                 const struct placement *caller);

/* Adds the one block of a marked layer, whose own placement that is. */
void plan_marked(struct plan *plan, neap_layer *layer, const struct placement *own);

/* Settles what depends on later blocks. */
void plan_finish(struct plan *plan);

/* The placement of a container that the pass skips, for its children. */
struct placement placement_inside(const neap_layer *container, const struct placement *caller);

/* Adds a block that calls the layer, for the caller to complete. NULL on failure. */
struct block *plan_block(struct plan *plan, enum block_kind kind, neap_layer *layer,
                         const struct placement *caller);

/* Adds a block that moves elements by these two functions, from `inputs` streams to `outputs`. */
void plan_rearrangement(struct plan *plan, neap_layer *layer, layer_function *forward,
                        layer_function *inverse, int inputs, int outputs);

/* Adds a custom block. One with a tolerance is reversed only if the user has said so. */
void plan_custom(struct plan *plan, neap_layer *layer, const struct placement *caller,
                 double tolerance, one_pass_function *one_pass);

#endif
