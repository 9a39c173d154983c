/* Sparse products, with a thread for each pack of a row, and systems, with a block for each. */
#include "backends/cuda/common/kernel.cuh"

namespace neap_cuda {
namespace {

template <typename T> KERNEL sparse_product_kernel(IN_PLACE sparse_product_args args) {
    int64_t packs = divide_up(args.width, PACK);
    for_each_index(args.rows * packs, [&](int64_t index) {
        int64_t row = index / packs, column = index % packs * PACK;
        int size = pack_size(column, args.width);
        entry_range range = entries_of(&args, row);
        pack<T> sum = pack_of<T>(0);
        for (int64_t entry = range.first; entry < range.end; entry++) {
            if (!is_good_entry(&args, entry))
                continue;
            T value = args.values ? static_cast<const T *>(args.values)[args.places[entry]] : 1;
            pack<T> terms = load<T>(args.x, args.columns[entry] * args.width + column, size);
            FOR_EACH_IN_PACK (i)
                sum.at[i] += value * terms.at[i];
        }
        store(args.out, row * args.width + column, size, sum);
    });
}

/* Each thread has its own columns. All of them read the pivot's, which only the swap changes. */
DEVICE_INLINE void clear_column(const eliminate_args &args, double *system, int64_t column) {
    int64_t width = args.size + args.solutions, stride = system_stride(width);
    int64_t best = find_pivot(&args, system, column);
    double *own = system + column * stride;
    __syncthreads();
    for (int64_t i = column + threadIdx.x; best != column && i < width; i += blockDim.x) {
        double held = own[i];
        own[i] = system[best * stride + i];
        system[best * stride + i] = -held;
    }
    __syncthreads();
    if (own[column] == 0 && args.solutions > 0)
        raise_fault(args.fault, FAULT_ARGUMENT);
    for (int64_t row = column + 1; own[column] != 0 && row < args.size; row++) {
        double factor = system[row * stride + column] / own[column];
        for (int64_t i = column + 1 + threadIdx.x; factor != 0 && i < width; i += blockDim.x)
            system[row * stride + i] -= factor * own[i];
    }
    __syncthreads();
}

KERNEL eliminate_kernel(IN_PLACE eliminate_args args) {
    int64_t size = args.size, stride = system_stride(size + args.solutions);
    for (int64_t index = blockIdx.x; index < args.count; index += gridDim.x) {
        double *system = args.systems + index * size * stride;
        for (int64_t column = 0; column < size; column++)
            clear_column(args, system, column);
        for (int64_t i = size + threadIdx.x; i < size + args.solutions; i += blockDim.x) {
            for (int64_t row = size - 1; row >= 0; row--) {
                double *own = system + row * stride, rest = own[i];
                for (int64_t later = row + 1; later < size; later++)
                    rest -= own[later] == 0 ? 0 : own[later] * system[later * stride + i];
                own[i] = rest / own[row];
            }
        }
    }
}

KERNEL substitute_kernel(IN_PLACE substitute_args args) {
    for_each_index(args.count * args.solutions, [&](int64_t i) {
        if (!substitute_side(&args, i))
            raise_fault(args.fault, FAULT_ARGUMENT);
    });
}

} // namespace

void run_substitute(gpu *gpu, const substitute_args &args, void *scratch) {
    launch(gpu, &substitute_kernel, grid_of_threads(gpu, args.count * args.solutions), args);
}

void run_sparse_product(gpu *gpu, const sparse_product_args &args, void *scratch) {
    launch(gpu, FOR_FLOAT(sparse_product_kernel, args.dtype),
           grid_of_threads(gpu, args.rows * divide_up(args.width, PACK)), args);
}

void run_eliminate(gpu *gpu, const eliminate_args &args, void *scratch) {
    grid shape = grid_of_blocks(gpu, args.count);
    shape.threads = grid_of_threads(gpu, args.size + args.solutions).threads;
    launch(gpu, &eliminate_kernel, shape, args);
}

} // namespace neap_cuda
