/* A recurrence as one matrix product and one kernel for each step, with a thread for each unit. */
#include "backends/cuda/common/kernel.cuh"
#include "backends/cuda/recurrent/cells.h"
#include "backends/kernels/math/recurrent_products.h"

namespace neap_cuda {
namespace {

/* One unit of one row at one step, and its places in the reserve. */
template <typename T> struct unit {
    T *gates, *before, *extra;
    int64_t hidden, first_gate, in_sequence; /* offsets in [batch, gate_width] and in y */
    bool is_padded;

    DEVICE_INLINE unit(const recurrent_args &args, int64_t step, int64_t index)
        : hidden(args.hidden), in_sequence(step * args.batch * args.hidden + index),
          is_padded(is_padding(&args, step, index / args.hidden)) {
        int64_t width = gate_count(args.cell) * hidden;
        cell_reserve offsets = cell_reserve_of(&args);
        T *reserve = static_cast<T *>(args.reserve);
        first_gate = index / hidden * width + index % hidden;
        gates = reserve + offsets.gates + step * args.batch * width + first_gate;
        before = reserve + offsets.before + in_sequence;
        extra = reserve + offsets.extra + in_sequence;
    }

    DEVICE_INLINE T &gate(int which) const {
        return gates[which * hidden];
    }
};

template <typename T> DEVICE_INLINE T sigmoid(T x) {
    return 1 / (1 + exp(-x));
}

template <typename T> DEVICE_INLINE T lstm_unit(const unit<T> &at, const T *b, T *c) {
    T i = at.gate(LSTM_I) = sigmoid(at.gate(LSTM_I) + b[LSTM_I * at.hidden]);
    T f = at.gate(LSTM_F) = sigmoid(at.gate(LSTM_F) + b[LSTM_F * at.hidden]);
    T g = at.gate(LSTM_G) = tanh(at.gate(LSTM_G) + b[LSTM_G * at.hidden]);
    T o = at.gate(LSTM_O) = sigmoid(at.gate(LSTM_O) + b[LSTM_O * at.hidden]);
    *at.extra = *c;
    *c = fma(f, *c, i * g);
    return o * tanh(*c);
}

template <typename T> DEVICE_INLINE T gru_unit(const unit<T> &at, const T *b) {
    T r = at.gate(GRU_R) = sigmoid(at.gate(GRU_R) + b[GRU_R * at.hidden]);
    T z = at.gate(GRU_Z) = sigmoid(at.gate(GRU_Z) + b[GRU_Z * at.hidden]);
    *at.extra = b[GRU_N * at.hidden];
    T n = at.gate(GRU_N) = tanh(fma(r, *at.extra, at.gate(GRU_N)));
    return fma(z, *at.before - n, n);
}

template <typename T>
KERNEL step_kernel(IN_PLACE recurrent_args args, int64_t step, const void *b) {
    for_each_index(args.batch * args.hidden, [&](int64_t index) {
        unit<T> at(args, step, index);
        const T *own = static_cast<const T *>(b) + at.first_gate;
        T &h = static_cast<T *>(args.h)[index];
        *at.before = h;
        if (!at.is_padded)
            h = args.cell == CELL_LSTM ? lstm_unit(at, own, static_cast<T *>(args.c) + index)
                                       : gru_unit(at, own);
        if (args.y)
            static_cast<T *>(args.y)[at.in_sequence] = at.is_padded ? 0 : h;
    });
}

/* These two return the part of h's gradient that does not pass through the recurrent weight. */
template <typename T> DEVICE_INLINE T lstm_unit_backward(const unit<T> &at, T dh, T *carried) {
    T i = at.gate(LSTM_I), f = at.gate(LSTM_F), g = at.gate(LSTM_G), o = at.gate(LSTM_O);
    T squashed = tanh(fma(f, *at.extra, i * g));
    T dc = fma(dh * o, 1 - squashed * squashed, *carried);
    at.gate(LSTM_I) = dc * g * i * (1 - i);
    at.gate(LSTM_F) = dc * *at.extra * f * (1 - f);
    at.gate(LSTM_G) = dc * i * (1 - g * g);
    at.gate(LSTM_O) = dh * squashed * o * (1 - o);
    *carried = dc * f;
    return 0;
}

template <typename T> DEVICE_INLINE T gru_unit_backward(const unit<T> &at, T dh) {
    T r = at.gate(GRU_R), z = at.gate(GRU_Z), n = at.gate(GRU_N);
    T da = dh * (1 - z) * (1 - n * n);
    at.gate(GRU_R) = da * *at.extra * r * (1 - r);
    at.gate(GRU_Z) = dh * (*at.before - n) * z * (1 - z);
    at.gate(GRU_N) = da * r;
    *at.extra = da;
    return dh * z;
}

template <typename T> KERNEL step_backward_kernel(IN_PLACE recurrent_args args, int64_t step) {
    for_each_index(args.batch * args.hidden, [&](int64_t index) {
        unit<T> at(args, step, index);
        if (at.is_padded) {
            for (int which = 0; which < gate_count(args.cell); which++)
                at.gate(which) = 0;
            *at.extra = 0;
            return;
        }
        T &dh = static_cast<T *>(args.dh)[index];
        T total = args.dy ? dh + static_cast<const T *>(args.dy)[at.in_sequence] : dh;
        dh = args.cell == CELL_LSTM
                 ? lstm_unit_backward(at, total, static_cast<T *>(args.dc) + index)
                 : gru_unit_backward(at, total);
    });
}

KERNEL length_mask_kernel(IN_PLACE length_mask_args args) {
    for_each_index(args.steps * args.batch, [&](int64_t i) {
        int64_t length = load_integer(args.dtype, args.lengths, i % args.batch);
        if (i < args.batch && (length < 0 || length > args.steps))
            raise_fault(args.fault, FAULT_LENGTH, length, args.steps);
        args.mask[i] = i / args.batch < length;
    });
}

size_t matmul_scratch(const gpu *gpu, const matmul_args &args) {
    return matmul_gpu_scratch(&args, traits_of(gpu));
}

/* Takes its output from the scratch, and leaves the rest to the product. */
matmul_args state_product(const recurrent_args &args, scratch_layout &scratch) {
    void *b =
        scratch.take<char>(args.batch * gate_width(&args) * int64_t(element_bytes(args.dtype)));
    return into_gates(&args, args.batch, args.h, args.hidden, args.recurrent_weight,
                      args.recurrent_bias, b);
}

matmul_args state_gradient_product(const recurrent_args &args, int64_t step) {
    matmul_args product = out_of_gates(&args, args.batch, gates_at(&args, step),
                                       args.recurrent_weight, args.hidden, args.dh);
    product.accumulate = true;
    return product;
}

size_t side_scratch(const gpu *gpu, const side_gradients &side) {
    return larger(side.bias.out ? reduce_gpu_scratch(&side.bias, traits_of(gpu)) : 0,
                  larger(side.weight.out ? matmul_scratch(gpu, side.weight) : 0,
                         side.source.out ? matmul_scratch(gpu, side.source) : 0));
}

void run_side(gpu *gpu, const side_gradients &side, void *scratch) {
    if (side.weight.out)
        run_matmul(gpu, side.weight, scratch);
    if (side.source.out)
        run_matmul(gpu, side.source, scratch);
    if (side.bias.out)
        run_reduce(gpu, side.bias, scratch);
}

} // namespace

size_t cells_scratch(const gpu *gpu, const recurrent_args &args) {
    scratch_layout layout;
    matmul_args product = state_product(args, layout);
    return larger(matmul_scratch(gpu, input_product(&args)),
                  layout.bytes + matmul_scratch(gpu, product));
}

void run_cells(gpu *gpu, const recurrent_args &args, void *scratch) {
    run_matmul(gpu, input_product(&args), scratch);
    scratch_layout layout = {scratch};
    matmul_args product = state_product(args, layout);
    void *rest = layout.take<char>(0);
    for (int64_t turn = 0; turn < args.steps && !has_failed(gpu); turn++) {
        run_matmul(gpu, product, rest);
        launch(gpu, FOR_FLOAT(step_kernel, args.dtype),
               grid_of_threads(gpu, args.batch * args.hidden), args, step_at(&args, turn),
               static_cast<const void *>(product.out));
    }
}

size_t cells_backward_scratch(const gpu *gpu, const recurrent_args &args) {
    size_t bytes = larger(side_scratch(gpu, side_gradients_of(&args, false)),
                          side_scratch(gpu, side_gradients_of(&args, true)));
    /* Steps differ only in alignment, and if any is misaligned then the second is. */
    int64_t step = smaller<int64_t>(1, args.steps - 1);
    return larger(bytes, matmul_scratch(gpu, state_gradient_product(args, step)));
}

void run_cells_backward(gpu *gpu, const recurrent_args &args, void *scratch) {
    for (int64_t turn = args.steps - 1; turn >= 0 && !has_failed(gpu); turn--) {
        launch(gpu, FOR_FLOAT(step_backward_kernel, args.dtype),
               grid_of_threads(gpu, args.batch * args.hidden), args, step_at(&args, turn));
        run_matmul(gpu, state_gradient_product(args, step_at(&args, turn)), scratch);
    }
    run_side(gpu, side_gradients_of(&args, false), scratch);
    if (args.cell == CELL_GRU)
        run_copy(gpu, candidate_copy(&args), nullptr);
    run_side(gpu, side_gradients_of(&args, true), scratch);
}

void run_length_mask(gpu *gpu, const length_mask_args &args, void *scratch) {
    launch(gpu, &length_mask_kernel, grid_of_threads(gpu, args.steps * args.batch), args);
}

} // namespace neap_cuda
