/* LSTM and GRU, as layers and as ops. Weights have PyTorch's names and layouts on every device.
 *
 * A sequence is [batch, steps, width], or [steps, batch, width] with `time_first`. Padding is given
 * by `lengths`: integers [batch] from 0 to the number of steps, or a bool mask [batch, steps] that
 * is false at padding. A padded step ignores its input, gives zeros and leaves the state alone. */
#ifndef NEAP_RECURRENT_H
#define NEAP_RECURRENT_H

#include "layer.h"

NEAP_BEGIN_DECLARATIONS

/* What one step hands to the next. NEAP_NONE stands for zeros, so {0} starts a sequence. A GRU has
 * no `c`. A call replaces the handles with new ones in the caller's scope, and does not drop the
 * old ones. Gradients flow through both: neap_detach cuts them between pieces of a long text. */
typedef struct neap_recurrent_state {
    neap_tensor h, c;
} neap_recurrent_state;

typedef struct neap_recurrent_options {
    size_t size;
    neap_init input_init, recurrent_init, bias_init; /* by default within 1 / sqrt(hidden) */
    double forget_bias; /* is added to an LSTM's forget gates in "bias_ih" at the start */
    double dropout;     /* between layers, in train mode */
    /* If above 0, the layer carries its state from call to call in "state_h" and "state_c", for a
     * batch of this size. No gradient flows from one call to the one before. */
    int64_t stateful_batch;
    /* Time is cut into segments of this many steps, which NEAP_POLICY_RECOMPUTE replays one at a
     * time. It changes the order of sums, so results are bit-identical only at the same value. */
    int64_t segment_steps;
    int layers;
    bool bidirectional, time_first, bias;
    /* If false, the output is only the top layer's final h, as [batch, directions * hidden]. */
    bool sequences;
} neap_recurrent_options;
#define NEAP_RECURRENT_OPTIONS(...)                                                       \
    NEAP_OPTIONS_(neap_recurrent_options, .segment_steps = 64, .layers = 1, .bias = true, \
                  .sequences = true, __VA_ARGS__)
NEAP_API void neap_recurrent_defaults(neap_recurrent_options *options, size_t size);

/* neap_lstm(parent, name, in, hidden, options...) and neap_gru: from a sequence of width `in` to
 * one of width directions * hidden. They take one side input, `lengths`. Layer k has
 * "weight_ih_lk", "weight_hh_lk", "bias_ih_lk" and "bias_hh_lk", and the same with "_reverse" if
 * bidirectional. */
#define neap_lstm(...) NEAP_CALL4_(neap_lstm_with, NEAP_RECURRENT_OPTIONS, __VA_ARGS__, )
#define neap_gru(...) NEAP_CALL4_(neap_gru_with, NEAP_RECURRENT_OPTIONS, __VA_ARGS__, )
NEAP_API neap_layer *neap_lstm_with(neap_layer *parent, const char *name, int64_t in,
                                    int64_t hidden, const neap_recurrent_options *options);
NEAP_API neap_layer *neap_gru_with(neap_layer *parent, const char *name, int64_t in, int64_t hidden,
                                   const neap_recurrent_options *options);

/* Calls an LSTM or GRU from *state, and leaves the final state there. Its tensors are
 * [layers * directions, batch, hidden]. `lengths` may be NEAP_NONE, and `state` NULL. A stateful
 * layer starts from what it carries wherever the state is NEAP_NONE. */
NEAP_API neap_tensor neap_recur(neap_layer *layer, neap_tensor x, neap_tensor lengths,
                                neap_recurrent_state *state);

/* The same for one step, from [batch, in] to [batch, hidden], of a layer with one direction. */
NEAP_API neap_tensor neap_recur_step(neap_layer *layer, neap_tensor x, neap_recurrent_state *state);

/* Zeroes what the stateful LSTMs and GRUs at or below the layer carry. */
NEAP_API void neap_reset_recurrent(neap_layer *layer);

/* Rows are in blocks of `hidden`: i, f, g and o in an LSTM, and r, z and n in a GRU. */
typedef struct neap_recurrent_weights {
    neap_tensor input, recurrent;           /* [gates * hidden, in] and [gates * hidden, hidden] */
    neap_tensor input_bias, recurrent_bias; /* [gates * hidden], or both NEAP_NONE */
} neap_recurrent_weights;

typedef struct neap_apply_recurrent_options {
    size_t size;
    neap_tensor lengths;
    int64_t segment_steps;
    bool time_first, sequences;
    bool reverse;   /* runs from the last step to the first */
    bool recompute; /* keeps only the state at each segment's start, for the same bits */
} neap_apply_recurrent_options;
#define NEAP_APPLY_RECURRENT_OPTIONS(...) \
    NEAP_OPTIONS_(neap_apply_recurrent_options, .segment_steps = 64, .sequences = true, __VA_ARGS__)
NEAP_API void neap_apply_recurrent_defaults(neap_apply_recurrent_options *options, size_t size);

/* neap_apply_lstm(x, weights, state, options...) and neap_apply_gru: one layer in one direction,
 * whose state is [batch, hidden]. The rest is as for neap_recur and the layers' options. */
#define neap_apply_lstm(...) \
    NEAP_CALL3_(neap_apply_lstm_with, NEAP_APPLY_RECURRENT_OPTIONS, __VA_ARGS__, )
#define neap_apply_gru(...) \
    NEAP_CALL3_(neap_apply_gru_with, NEAP_APPLY_RECURRENT_OPTIONS, __VA_ARGS__, )
NEAP_API neap_tensor neap_apply_lstm_with(neap_tensor x, neap_recurrent_weights weights,
                                          neap_recurrent_state *state,
                                          const neap_apply_recurrent_options *options);
NEAP_API neap_tensor neap_apply_gru_with(neap_tensor x, neap_recurrent_weights weights,
                                         neap_recurrent_state *state,
                                         const neap_apply_recurrent_options *options);

NEAP_END_DECLARATIONS
#endif
