/* Rounds the operands of a matrix product to bf16. */
#include "backends/cuda/matmul/rounding.h"

#include "backends/cuda/common/kernel.cuh"
#include "backends/kernels/math/bf16.h"

namespace neap_cuda {
namespace {

constexpr int64_t LINE_ALIGNMENT = GPU_ROUNDED_LINE; /* elements, which are 16 bytes in bf16 */

/* An operand as it lies in memory. A matrix that all batches share is rounded once, and one that
 * is ready has no batches to round. */
struct rounding {
    matrix from;
    int64_t batches, lines, length, leading; /* of the copy */
    void *to;

    KERNEL_INLINE int64_t count() const {
        return batches * lines * leading;
    }
};

rounding rounding_of(const matrix &from, int64_t batches, int64_t rows, int64_t columns) {
    int64_t length = from.transposed ? rows : columns;
    return {from,
            is_ready_in_bf16(from)   ? 0
            : from.batch_stride == 0 ? 1
                                     : batches,
            from.transposed ? columns : rows,
            length,
            divide_up(length, LINE_ALIGNMENT) * LINE_ALIGNMENT,
            nullptr};
}

struct both_roundings {
    rounding a, b;

    explicit both_roundings(const matmul_args &args)
        : a(rounding_of(args.a, args.batches, args.m, args.k)),
          b(rounding_of(args.b, args.batches, args.k, args.n)) {
    }
};

/* A line's padding becomes zeros. */
DEVICE_INLINE void round_pack(const rounding &job, int64_t first, bool is_narrow) {
    int64_t line = first / job.leading, column = first % job.leading;
    int64_t offset = line / job.lines * job.from.batch_stride + line % job.lines * job.from.leading;
    pack<float> values = load_floats(job.from.data, job.from.is_narrow, offset + column,
                                     pack_size(column, job.length));
    pack<uint16_t> halves;
    FOR_EACH_IN_PACK (i) {
        halves.at[i] = nearest_bf16(values.at[i]);
        values.at[i] = from_bf16(halves.at[i]);
    }
    if (is_narrow)
        store_aligned(static_cast<uint16_t *>(job.to) + first, halves);
    else
        store_aligned(static_cast<float *>(job.to) + first, values);
}

KERNEL rounding_kernel(IN_PLACE both_roundings both, bool is_narrow) {
    int64_t of_a = both.a.count();
    for_each_pack(of_a + both.b.count(), [&](int64_t first, int) {
        round_pack(first < of_a ? both.a : both.b, first < of_a ? first : first - of_a, is_narrow);
    });
}

matrix place_copy(const gpu *gpu, scratch_layout &scratch, const rounding &job) {
    if (job.batches == 0)
        return job.from;
    const void *data = multiplies_bf16(gpu)
                           ? static_cast<void *>(scratch.take<uint16_t>(job.count()))
                           : scratch.take<float>(job.count());
    return {data, job.leading, job.batches > 1 ? job.lines * job.leading : 0, job.from.transposed,
            multiplies_bf16(gpu)};
}

} // namespace

matmul_args place_rounded(const gpu *gpu, scratch_layout &scratch, const matmul_args &given) {
    both_roundings both(given);
    matmul_args rounded = given;
    rounded.a = place_copy(gpu, scratch, both.a);
    rounded.b = place_copy(gpu, scratch, both.b);
    return rounded;
}

void round_operands(gpu *gpu, const matmul_args &given, const matmul_args &rounded) {
    both_roundings both(given);
    both.a.to = const_cast<void *>(rounded.a.data);
    both.b.to = const_cast<void *>(rounded.b.data);
    if (both.a.count() + both.b.count() > 0)
        launch(gpu, rounding_kernel, grid_of_packs(gpu, both.a.count() + both.b.count()), both,
               multiplies_bf16(gpu));
}

} // namespace neap_cuda
