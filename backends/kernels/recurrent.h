/* The kernels of LSTM and GRU. The rules in kernels.h hold here too. */
#ifndef NEAP_BACKENDS_KERNELS_RECURRENT_H
#define NEAP_BACKENDS_KERNELS_RECURRENT_H

#include "backends/kernels/fault.h"
#include "backends/kernels/matmul.h"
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

/* Backward has a product for the state's gradient, and one for each other that is wanted. The
 * reserve counts as neap's own kernels lay it out. */
HOST_INLINE struct cost recurrent_cost(const struct recurrent_args *args) {
    int64_t rows = args->steps * args->batch, gates = gate_count(args->cell) * args->hidden;
    int of_inputs = args->dh ? present(args->dx) + present(args->dinput_weight) : 1;
    int of_states = args->dh ? 1 + present(args->drecurrent_weight) : 1;
    int64_t inputs = (1 + present(args->dx)) * rows * args->in;
    int64_t outputs = present(args->dh ? args->dy : args->y) * rows * args->hidden;
    int64_t weights = (1 + 2 * present(args->dinput_weight)) * gates * args->in +
                      (1 + 2 * present(args->drecurrent_weight)) * gates * args->hidden;
    return cost_of(
        2 * (double)(rows * gates) * (double)(of_inputs * args->in + of_states * args->hidden),
        array_bytes(args->dtype, inputs + outputs + weights + cell_reserve_of(args).count));
}

/* These two are limits: the plug-in passes over a library that asks for more. */
HOST_INLINE size_t most_recurrent_reserve(const struct recurrent_args *args) {
    return (1U << 20) + 2 * cell_reserve_bytes(args);
}

/* A product's largest workspace, and copies of the weights, the input and their gradients. */
HOST_INLINE size_t most_recurrent_scratch(const struct recurrent_args *args) {
    int64_t weights = gate_count(args->cell) * args->hidden * (args->in + args->hidden + 2);
    size_t copies = 2 * (size_t)(weights + args->steps * args->batch * args->in);
    return GPU_MOST_MATMUL_WORKSPACE + most_recurrent_reserve(args) +
           copies * element_bytes(args->dtype);
}

HOST_INLINE size_t recurrent_gpu_scratch(const struct recurrent_args *args, struct gpu_traits gpu) {
    return most_recurrent_scratch(args);
}

#define recurrent_backward_gpu_scratch recurrent_gpu_scratch

HOST_INLINE struct cost length_mask_cost(const struct length_mask_args *args) {
    return cost_of(0, array_bytes(NEAP_BOOL, args->steps * args->batch));
}

#define FOR_EACH_RECURRENT_KERNEL(KERNEL)                                                       \
    KERNEL(recurrent, recurrent_args, recurrent_cost, SCRATCH, LIBRARY_SCRATCH, PLAIN)          \
    KERNEL(recurrent_backward, recurrent_args, recurrent_cost, SCRATCH, LIBRARY_SCRATCH, PLAIN) \
    KERNEL(length_mask, length_mask_args, length_mask_cost, NO_SCRATCH, NO_SCRATCH, PLAIN)

#endif
