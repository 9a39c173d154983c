/* Sorts pairs with CUB. */
#include "backends/cuda/libraries/sort.h"

#include <cub/device/device_radix_sort.cuh>

namespace neap_cuda {
namespace {

/* Without a workspace, this only sets the size of one. */
cudaError_t radix_sort(const gpu *gpu, sort_job &job, pairs *sorted) {
    cub::DoubleBuffer<uint64_t> keys(job.given.keys, job.spare.keys);
    cub::DoubleBuffer<uint32_t> values(job.given.values, job.spare.values);
    cudaError_t status = cub::DeviceRadixSort::SortPairs(
        job.workspace, job.workspace_bytes, keys, values, job.count, 0, job.key_bits, gpu->stream);
    *sorted = {keys.Current(), values.Current()};
    return status;
}

} // namespace

/* If CUB cannot answer, one byte makes the sort itself fail, where that can be reported. */
size_t sort_workspace_bytes(const gpu *gpu, const sort_job &job) {
    sort_job query = {{}, {}, job.count, job.key_bits, nullptr, 0};
    pairs unused;
    bool answered = cudaSetDevice(gpu->ordinal) == cudaSuccess &&
                    radix_sort(gpu, query, &unused) == cudaSuccess;
    return answered ? larger<size_t>(query.workspace_bytes, 1) : 1;
}

pairs sort_pairs(gpu *gpu, const sort_job &job) {
    sort_job running = job;
    pairs sorted = job.given;
    if (!has_failed(gpu))
        check(gpu, "cub::DeviceRadixSort::SortPairs", radix_sort(gpu, running, &sorted));
    return sorted;
}

} // namespace neap_cuda
