/* What the tests of LSTM and GRU share. */
#ifndef NEAP_TESTS_LAYERS_RECURRENT_MODELS_H
#define NEAP_TESTS_LAYERS_RECURRENT_MODELS_H

#include "tests/support/support.h"

#define S(...) NEAP_SHAPE(__VA_ARGS__)

enum cell { LSTM, GRU, CELLS };

/* CELL(cell, parent, in, hidden, options...) makes either layer, named by its position. */
#define CELL(...) NEAP_CALL4_(cell_with, NEAP_RECURRENT_OPTIONS, __VA_ARGS__, )
neap_layer *cell_with(enum cell cell, neap_layer *parent, int64_t in, int64_t hidden,
                      const neap_recurrent_options *options);

/* Variables full of noise. */
neap_recurrent_state noisy_state(neap_ctx *ctx, enum cell cell, neap_shape shape);

/* A sum with a different weight for each element. */
neap_tensor weighted_sum(neap_tensor x);

/* An encoder hands its state to a decoder of two layers, which a linear layer follows. */
struct translator {
    neap_layer *all, *encoder, *decoder, *head;
    bool stepped; /* calls the decoder in a loop */
};

struct translator make_translator(neap_ctx *ctx, enum cell cell, bool stepped);
void make_pair(neap_ctx *ctx, uint64_t seed, neap_tensor pair[2]);
neap_tensor translate(const struct translator *self, const neap_tensor pair[2]);

#endif
