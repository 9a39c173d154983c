/* Stands in for CUB's radix sort. It wants a workspace, and leaves that and the spare arrays in
 * ruins. As in CUB, the number of passes decides which of the arrays hold the result. */
#include "tests/emulator/machine/machine.h"

#include <cub/device/device_radix_sort.cuh>

#include <algorithm>
#include <vector>

using namespace emulator;

namespace {

struct arrays {
    uint64_t *keys;
    uint32_t *values;
};

void sort(arrays from, arrays to, arrays ruined, size_t count, uint64_t mask) {
    std::vector<std::pair<uint64_t, uint32_t>> pairs(count);
    for (size_t i = 0; i < count; i++)
        pairs[i] = {from.keys[i], from.values[i]};
    std::stable_sort(pairs.begin(), pairs.end(),
                     [&](auto a, auto b) { return (a.first & mask) < (b.first & mask); });
    for (size_t i = 0; i < count; i++)
        std::tie(to.keys[i], to.values[i]) = pairs[i];
    scribble(ruined.keys, count * sizeof(uint64_t));
    scribble(ruined.values, count * sizeof(uint32_t));
    for (bool writes : {false, true}) {
        count_access(to.keys, count * sizeof(uint64_t), writes);
        count_access(to.values, count * sizeof(uint32_t), writes);
    }
}

} // namespace

cudaError_t cub::DeviceRadixSort::SortPairs(void *workspace, size_t &workspace_bytes,
                                            DoubleBuffer<uint64_t> &keys,
                                            DoubleBuffer<uint32_t> &values, uint32_t count,
                                            int begin_bit, int end_bit, cudaStream_t stream) {
    BEGIN_CALL(cudaErrorUnknown);
    size_t needed = 1000 + count / 4;
    if (!workspace) {
        workspace_bytes = needed;
        return cudaSuccess;
    }
    REQUIRE(is_usable(stream), cudaErrorInvalidResourceHandle, "not this GPU's stream");
    REQUIRE(workspace_bytes >= needed && is_device_memory(workspace, workspace_bytes),
            cudaErrorInvalidValue, "the workspace is too small");
    REQUIRE(begin_bit == 0 && end_bit > 0 && end_bit <= 64, cudaErrorInvalidValue, "bits %d to %d",
            begin_bit, end_bit);
    for (int i : {0, 1})
        REQUIRE(is_device_memory(keys.d_buffers[i], count * sizeof(uint64_t)) &&
                    is_device_memory(values.d_buffers[i], count * sizeof(uint32_t)),
                cudaErrorInvalidValue, "an array is not device memory");

    arrays from = {keys.Current(), values.Current()};
    int passes = (end_bit + 7) / 8;
    keys.selector ^= passes % 2;
    values.selector ^= passes % 2;
    arrays to = {keys.Current(), values.Current()}, ruined = {keys.Alternate(), values.Alternate()};
    counts.library_calls++;
    enqueue(stream, [=] {
        scribble(workspace, needed);
        sort(from, to, ruined, count, UINT64_MAX >> (64 - end_bit));
    });
    return cudaSuccess;
}
