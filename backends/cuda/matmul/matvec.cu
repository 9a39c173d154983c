/* One row times a weight. The time is all in reading the weight, so each warp decodes one line of
 * it straight into its sum. Every format takes the same order of terms. */
#include "backends/cuda/matmul/matvec.h"

#include "backends/cuda/common/kernel.cuh"

namespace neap_cuda {
namespace {

template <neap_format FORMAT>
DEVICE_INLINE pack<float> load_weights(const void *weight, int64_t first, int size) {
    if constexpr (FORMAT == NEAP_FORMAT_PLAIN || FORMAT == NEAP_FORMAT_BF16) {
        return load_floats(weight, FORMAT == NEAP_FORMAT_BF16, first, size);
    } else {
        pack<float> values;
        FOR_EACH_IN_PACK (i)
            values.at[i] = i < size ? format_element(FORMAT, weight, first + i) : 0;
        return values;
    }
}

template <neap_format FORMAT> ROOMY_KERNEL matvec_kernel(IN_PLACE matmul_args args) {
    bool rounds = args.precision == NEAP_PRECISION_BF16;
    auto operand = [&](float value) { return rounds ? from_bf16(nearest_bf16(value)) : value; };
    int64_t stride = args.a.transposed ? args.a.leading : 1;
    for_each_index(args.n * WARP, [&](int64_t index) {
        int64_t line = index / WARP;
        float sum = 0;
        for (int64_t column = index % WARP * PACK; column < args.k;
             column += int64_t(WARP) * PACK) {
            int size = pack_size(column, args.k);
            pack<float> x =
                load_floats(args.a.data, args.a.is_narrow, column * stride, size, 0.0F, stride);
            pack<float> weights =
                load_weights<FORMAT>(args.b.data, line * args.b.leading + column, size);
            FOR_EACH_IN_PACK (i)
                sum = fmaf(operand(x.at[i]), operand(weights.at[i]), sum);
        }
        sum = across_lanes(sum, add());
        if (index % WARP != 0)
            return;
        if (args.accumulate || args.bias)
            sum += load_float(args.accumulate ? args.out : args.bias, args.out_is_narrow, line);
        store_float(args.out, args.out_is_narrow, line, sum);
    });
}

} // namespace

void multiply_vector(gpu *gpu, const matmul_args &args) {
#define INSTANCE(NAME, ...) &matvec_kernel<NEAP_FORMAT_##NAME>,
    void (*const kernels[])(matmul_args) = {FOR_EACH_FORMAT(INSTANCE)};
#undef INSTANCE
    launch(gpu, kernels[args.b_format], grid_of_threads(gpu, args.n * WARP), args);
}

} // namespace neap_cuda
