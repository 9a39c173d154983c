/* The inside of an LSTM or GRU layer. */
#ifndef NEAP_LAYERS_SEQUENCE_RECURRENT_H
#define NEAP_LAYERS_SEQUENCE_RECURRENT_H

#include "layers/tree/layer.h"
#include "neap/recurrent.h"

enum { MOST_LAYERS = 64, MOST_UNITS = 2 * MOST_LAYERS };
enum { H, C, MOST_PARTS };

/* A unit is one layer in one direction, numbered as along the state's first axis. Its weights are
 * the layer's members, in the order of neap_recurrent_weights. */
struct recurrent {
    neap_recurrent_options options;
    enum cell cell;
    int64_t in, hidden;
    int directions, parts;
    /* For a stateful layer. Since a recomputation must start where its first pass did, `earlier`
     * holds what the last call inside a block started from. */
    neap_tensor carried[MOST_PARTS];
    struct tensor *earlier[MOST_PARTS];
    uint64_t earlier_call;
};

static inline int unit_count(const struct recurrent *self) {
    return self->options.layers * self->directions;
}

static inline neap_shape state_shape(const struct recurrent *self, int64_t batch) {
    return NEAP_SHAPE(unit_count(self), batch, self->hidden);
}

/* One for each cell. */
extern const struct layer_type recurrent_types[2];

#endif
