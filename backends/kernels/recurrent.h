/* The kernels of LSTM and GRU. The rules in kernels.h hold here too. */
#ifndef NEAP_BACKENDS_KERNELS_RECURRENT_H
#define NEAP_BACKENDS_KERNELS_RECURRENT_H

#include "backends/kernels/fault.h"
#include "neap/tensor.h"

/* With a = input_weight x + input_bias and b = recurrent_weight h + recurrent_bias, a step is
 *   LSTM: i, f, o = sigmoid(a + b); g = tanh(a + b); c = f c + i g; h = o tanh(c)
 *   GRU:  r, z = sigmoid(a + b); n = tanh(a + r b); h = n + z (h - n)
 * where each gate takes its own block of a and b. */
enum cell { CELL_LSTM, CELL_GRU };
enum { LSTM_I, LSTM_F, LSTM_G, LSTM_O, LSTM_GATES };
enum { GRU_R, GRU_Z, GRU_N, GRU_GATES };

/* One segment of one layer in one direction. x is [steps, batch, in], y is [steps, batch, hidden],
 * h and an LSTM's c are [batch, hidden], and the weights are as in neap_recurrent_weights.
 *   recurrent:          takes h and c from the first state to the last in place. Writes y, unless
 *                       NULL, and `reserve`, whose layout is the back end's own.
 *   recurrent_backward: takes dh and dc from the last state's gradient to the first's in place,
 *                       given dy, or NULL for zeros. Reads x and the weights, and uses up
 *                       `reserve`. Writes dx and adds to the weights' gradients, each unless NULL.
 * Where `mask` (bool [steps, batch], or NULL) is false, x is finite, y and dx are 0, dy is ignored
 * and the state passes through. The biases are both NULL or neither. */
struct recurrent_args {
    neap_dtype dtype;
    neap_precision precision;
    enum cell cell;
    bool reverse; /* runs from the last step to the first */
    int64_t steps, batch, in, hidden;
    const uint8_t *mask;
    const void *x, *dy, *input_weight, *recurrent_weight, *input_bias, *recurrent_bias;
    void *h, *c, *y, *reserve;
    void *dh, *dc, *dx, *dinput_weight, *drecurrent_weight, *dinput_bias, *drecurrent_bias;
};

KERNEL_INLINE int gate_count(enum cell cell) {
    return cell == CELL_LSTM ? (int)LSTM_GATES : (int)GRU_GATES;
}

/* The step that runs after `turn` others. */
KERNEL_INLINE int64_t step_at(const struct recurrent_args *args, int64_t turn) {
    return args->reverse ? args->steps - 1 - turn : turn;
}

KERNEL_INLINE bool is_padding(const struct recurrent_args *args, int64_t step, int64_t row) {
    return args->mask && !args->mask[step * args->batch + row];
}

/* The reserve of neap's own kernels: three arrays, each with a row for every row of x.
 *   gates:  the gates' values. Backward leaves the gradient of b in their place.
 *   before: h before the step.
 *   extra:  an LSTM's c before the step; or n's block of b, and after backward the gradient of n's
 *           block of a, which is the only one that differs from b's. */
struct cell_reserve {
    int64_t gates, before, extra, count; /* in elements */
};

KERNEL_INLINE struct cell_reserve cell_reserve_of(const struct recurrent_args *args) {
    const int64_t aligned = 64;
    int64_t units = (args->steps * args->batch * args->hidden + aligned - 1) / aligned * aligned;
    int64_t gates = gate_count(args->cell) * units;
    struct cell_reserve reserve = {0, gates, gates + units, gates + 2 * units};
    return reserve;
}

KERNEL_INLINE size_t cell_reserve_bytes(const struct recurrent_args *args) {
    return (size_t)cell_reserve_of(args).count *
           (args->dtype == NEAP_F64 ? sizeof(double) : sizeof(float));
}

/* mask[step, row] = step < lengths[row], for lengths of int32, int64 or uint8. One that is not from
 * 0 to `steps` raises FAULT_LENGTH. */
struct length_mask_args {
    neap_dtype dtype;
    int64_t steps, batch;
    const void *lengths;
    uint8_t *mask;
    struct fault_target fault;
};

#define FOR_EACH_RECURRENT_KERNEL(KERNEL)      \
    KERNEL(recurrent, recurrent_args)          \
    KERNEL(recurrent_backward, recurrent_args) \
    KERNEL(length_mask, length_mask_args)

#endif
