/* The small models. */
#include "tests/layers/recurrent/models.h"

enum { BATCH = 3, SOURCE_STEPS = 4, TARGET_STEPS = 5, SYMBOLS = 3, HIDDEN = 5 };

neap_layer *cell_with(enum cell cell, neap_layer *parent, int64_t in, int64_t hidden,
                      const neap_recurrent_options *options) {
    return (cell == LSTM ? neap_lstm_with : neap_gru_with)(parent, NULL, in, hidden, options);
}

neap_recurrent_state noisy_state(neap_ctx *ctx, enum cell cell, neap_shape shape) {
    neap_recurrent_state state = {.h = neap_variable(noise(ctx, NEAP_F32, shape, 11))};
    if (cell == LSTM)
        state.c = neap_variable(noise(ctx, NEAP_F32, shape, 12));
    return state;
}

neap_tensor weighted_sum(neap_tensor x) {
    return neap_sum(neap_mul(x, noise(x.ctx, neap_dtype_of(x), neap_shape_of(x), 13)));
}

struct translator make_translator(neap_ctx *ctx, enum cell cell, bool stepped) {
    struct translator self = {.all = neap_module(neap_root(ctx), NULL), .stepped = stepped};
    self.encoder = CELL(cell, self.all, SYMBOLS, HIDDEN, .layers = 2, .sequences = false);
    self.decoder = CELL(cell, self.all, SYMBOLS, HIDDEN, .layers = 2);
    self.head = neap_linear(self.all, NULL, HIDDEN, SYMBOLS);
    return self;
}

void make_pair(neap_ctx *ctx, uint64_t seed, neap_tensor pair[2]) {
    pair[0] = noise(ctx, NEAP_F32, S(BATCH, SOURCE_STEPS, SYMBOLS), 2 * seed);
    pair[1] = noise(ctx, NEAP_F32, S(BATCH, TARGET_STEPS, SYMBOLS), 2 * seed + 1);
}

static neap_tensor decode_in_steps(neap_layer *decoder, neap_tensor x, neap_recurrent_state state) {
    neap_tensor steps[TARGET_STEPS];
    for (int t = 0; t < TARGET_STEPS; t++) {
        neap_tensor input = neap_reshape(neap_slice(x, 1, t, t + 1), S(BATCH, SYMBOLS));
        steps[t] = neap_reshape(neap_recur_step(decoder, input, &state), S(BATCH, 1, HIDDEN));
    }
    return neap_concatenate(steps, TARGET_STEPS, 1);
}

neap_tensor translate(const struct translator *self, const neap_tensor pair[2]) {
    neap_recurrent_state state = {0};
    neap_recur(self->encoder, pair[0], NEAP_NONE, &state);
    return neap_call(self->head, self->stepped
                                     ? decode_in_steps(self->decoder, pair[1], state)
                                     : neap_recur(self->decoder, pair[1], NEAP_NONE, &state));
}
