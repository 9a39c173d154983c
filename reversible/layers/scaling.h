/* What the layers share that multiply a stream and add to it. */
#ifndef NEAP_REVERSIBLE_LAYERS_SCALING_H
#define NEAP_REVERSIBLE_LAYERS_SCALING_H

#include "reversible/engine/block_list.h"
#include "reversible/layers/branches.h"

/* Their data starts with this. The first stream is the one that changes. */
struct scaler {
    /* Fills in the TERM_ tensors for the stream `a`, which it may not read, from the other streams.
     */
    void (*find_terms)(neap_layer *layer, neap_tensor a, const neap_tensor *others,
                       struct sides *sides, neap_tensor *terms);
    struct scaling scaling;
};

/* From that around its branches. The log-determinant adds to their first side output, if any. */
struct signature scaler_signature(const neap_layer *layer, struct signature signature);

/* Changes streams[A], either way, outside a stack's blocks. */
void run_scaler(neap_layer *layer, bool is_inverse, neap_tensor *streams, struct sides *sides);

/* Adds its block, whose terms read the next `sources` streams. */
void list_scaler(struct block_list *list, neap_layer *layer, const struct placement *caller,
                 int sources);

/* The sum over each example of a tensor that broadcasts to x, as [batch]. */
neap_tensor sum_per_example(neap_tensor terms, neap_tensor x);

/* A new stream that has the gradient of `plain`, which holds the same values as floats. */
neap_tensor with_gradient_of(struct tensor *stream, neap_tensor plain);

/* Fails unless that can be a least factor. */
bool check_least_factor(const neap_layer *parent, const char *name, double least);

#endif
