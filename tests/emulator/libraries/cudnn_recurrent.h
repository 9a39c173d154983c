/* A recurrence as the stand-in for cuDNN reads it back from the real library's descriptors. It
 * takes one layer in one direction, over rows of one length. */
#ifndef NEAP_TESTS_EMULATOR_CUDNN_RECURRENT_H
#define NEAP_TESTS_EMULATOR_CUDNN_RECURRENT_H

#include "tests/emulator/libraries/cudnn.h"

namespace emulator {

struct recurrence {
    cudnnDataType_t type;
    bool is_lstm, has_biases, rounds_to_tf32;
    int steps, batch, in, hidden;

    int gates() const {
        return is_lstm ? 4 : 3;
    }
    size_t bytes(size_t elements) const {
        return elements * (type == CUDNN_DATA_DOUBLE ? sizeof(double) : sizeof(float));
    }
    size_t sequence_bytes(int width) const {
        return bytes(size_t(steps) * batch * width);
    }

    /* Blocks have cuDNN's numbers: the input's gates, and then the state's. */
    int width_of(int block) const {
        return block < gates() ? in : hidden;
    }

    /* In elements. Blocks lie last to first, with gaps, as no caller would guess. */
    size_t bias_offset(int block) const;
    size_t matrix_offset(int block) const {
        return bias_offset(block) + size_t(hidden) + 3;
    }
    size_t weight_bytes() const {
        return bytes(bias_offset(-1));
    }

    /* The reserve is a stamp, and then this many values for each unit at each step. */
    static constexpr size_t STAMP_BYTES = 64, KEPT = 5;
    size_t reserve_bytes() const {
        return STAMP_BYTES + KEPT * sequence_bytes(hidden);
    }
    size_t workspace_bytes() const {
        return size_t(gates()) * sequence_bytes(hidden) + 1000;
    }
};

/* As cuDNN names them. A state or its gradient may be NULL: zeros to read, or not to be written. */
struct recurrent_operands {
    const void *x, *y, *dy, *hx, *cx, *dhy, *dcy, *weights;
    void *dx, *hy, *cy, *dhx, *dcx, *dweights, *kept;
};

void recur_forward(const recurrence &given, const recurrent_operands &at);
void recur_backward_data(const recurrence &given, const recurrent_operands &at);
void recur_backward_weights(const recurrence &given, const recurrent_operands &at);

} // namespace emulator

#endif
