/* LSTM and GRU. */
#include "tensor/cuda/cells.h"

namespace neap_cuda {

size_t recurrent_scratch(const gpu *gpu, const recurrent_args &args) {
    return cells_scratch(gpu, args);
}

size_t recurrent_backward_scratch(const gpu *gpu, const recurrent_args &args) {
    return cells_backward_scratch(gpu, args);
}

void run_recurrent(gpu *gpu, const recurrent_args &args, void *scratch) {
    run_cells(gpu, args, scratch);
}

void run_recurrent_backward(gpu *gpu, const recurrent_args &args, void *scratch) {
    run_cells_backward(gpu, args, scratch);
}

} // namespace neap_cuda
