/* Turns a stack's layers into a flat list of blocks, and checks that their counts fit. */
#ifndef NEAP_REVERSIBLE_ENGINE_BLOCK_LIST_H
#define NEAP_REVERSIBLE_ENGINE_BLOCK_LIST_H

#include "reversible/engine/block.h"

struct block_list {
    neap_ctx *ctx;
    struct block *blocks;
    int64_t count, checksum_count;
    bool ignores_one_pass; /* for a check of the one-pass forms against the plain ones */
    int width;             /* the streams after the last block, without any that are skipping it */
};

/* The type of every layer that has an inverse. */
struct reversible_type {
    struct layer_type base;
    /* Adds the layer's blocks. `caller` is the placement of the container that holds it. */
    void (*list)(struct block_list *list, neap_layer *layer, const struct placement *caller);
};

void block_list_add_layers(struct block_list *list, neap_layer *const *layers, int count,
                           const struct placement *caller);

struct looping {
    neap_layer *layer; /* NULL unless the layers are the step of this loop */
    int64_t steps;
    int inputs, outputs; /* for each step */
};

/* Adds the loop's children once for each step. `inside` is the loop's own placement. */
void block_list_add_steps(struct block_list *list, const struct looping *loop,
                          const struct placement *inside);

/* Adds the one block of a marked layer, whose own placement that is. */
void block_list_add_marked(struct block_list *list, neap_layer *layer, const struct placement *own);

/* Settles what depends on later blocks. */
void block_list_finish(struct block_list *list);

/* The placement of a container that the pass skips, for its children. */
struct placement placement_inside(const neap_layer *container, const struct placement *caller);

/* Adds a block that calls the layer, for the caller to complete. NULL on failure. */
struct block *block_list_add(struct block_list *list, const struct block_type *type,
                             neap_layer *layer, const struct placement *caller);

/* Adds a block that moves elements by these two functions, from `inputs` streams to `outputs`. */
void block_list_add_rearrangement(struct block_list *list, neap_layer *layer,
                                  layer_function *forward, layer_function *inverse, int inputs,
                                  int outputs);

/* The `list` of a layer whose own inverse is exact. */
void list_exact_layer(struct block_list *list, neap_layer *layer, const struct placement *caller);

/* Adds a custom block. One with a tolerance is reversed only if the user has said so. */
void block_list_add_custom(struct block_list *list, neap_layer *layer,
                           const struct placement *caller, double tolerance,
                           one_pass_function *one_pass);

#endif
