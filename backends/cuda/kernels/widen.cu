/* Widens rows that are stored in a format. */
#include "backends/cuda/common/kernel.cuh"

namespace neap_cuda {
namespace {

template <neap_format FORMAT> KERNEL widen_kernel(IN_PLACE widen_args args) {
    int64_t packs = divide_up(args.width, PACK);
    for_each_index(args.picks * packs, [&](int64_t index) {
        int64_t pick = index / packs, column = index % packs * PACK;
        int64_t row = args.indices ? load_integer(args.index_dtype, args.indices, pick) : pick;
        int size = pack_size(column, args.width);
        pack<float> values = pack_of(0.0F);
        if (row >= 0 && row < args.size) {
            FOR_EACH_IN_PACK (i)
                if (i < size)
                    values.at[i] =
                        format_element(FORMAT, args.table, row * args.width + column + i);
        } else if (column == 0) {
            raise_fault(args.fault, FAULT_INDEX, row, args.size);
        }
        store_floats(args.out, args.out_is_narrow, pick * args.width + column, size, values);
    });
}

} // namespace

void run_widen(gpu *gpu, const widen_args &args, void *scratch) {
#define INSTANCE(NAME, ...) &widen_kernel<NEAP_FORMAT_##NAME>,
    void (*const kernels[])(widen_args) = {FOR_EACH_FORMAT(INSTANCE)};
#undef INSTANCE
    launch(gpu, kernels[args.format],
           grid_of_threads(gpu, args.picks * divide_up(args.width, PACK)), args);
}

} // namespace neap_cuda
