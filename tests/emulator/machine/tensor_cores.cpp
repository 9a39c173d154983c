/* Shared memory that a launch asks for, copies into it, and a warp's matrix loads and products. */
#include "tests/emulator/machine/tensor_cores.h"

#include "tests/emulator/machine/machine.h"

#include <vector>

extern uint3 threadIdx;

namespace emulator {
namespace {

constexpr size_t ROW_BYTES = 16;

alignas(ROW_BYTES) char shared_memory[MOST_SHARED_BYTES];
size_t shared_bytes;

struct copy {
    void *to;
    const void *from; /* NULL for zeros */
};

std::vector<copy> copies[MOST_THREADS];
size_t copies_under_way;

void check_shared_row(const void *row, int line) {
    size_t offset = reinterpret_cast<uintptr_t>(row) - reinterpret_cast<uintptr_t>(shared_memory);
    if (compute_capability() < 80)
        give_up("this instruction needs compute capability 8.0", line);
    if (offset % ROW_BYTES != 0 || offset >= shared_bytes)
        give_up("16 bytes are not aligned, or not in the block's shared memory", line);
}

struct loading {
    const uint16_t *row;
    uint32_t *to;
    bool is_transposed;
};

void load(void *const *parts, int line) {
    for (unsigned lane = 0; lane < WARP; lane++) {
        const auto &own = *static_cast<const loading *>(parts[lane]);
        for (unsigned square = 0; square < 4; square++) {
            auto element = [&](unsigned row, unsigned column) {
                if (own.is_transposed)
                    std::swap(row, column);
                return uint32_t(static_cast<const loading *>(parts[8 * square + row])->row[column]);
            };
            own.to[square] = element(lane / 4, lane % 4 * 2) | element(lane / 4, lane % 4 * 2 + 1)
                                                                   << 16;
        }
    }
}

struct product {
    float *sums;
    const uint32_t *left;
    uint32_t right[2];
};

void unpack(uint32_t pair, float *to) {
    const uint32_t words[] = {pair << 16, pair & 0xFFFF0000U};
    memcpy(to, words, sizeof words);
}

void multiply(void *const *parts, int line) {
    constexpr unsigned DEPTH = 16;
    float left[16][DEPTH], right[8][DEPTH];
    for (unsigned lane = 0; lane < WARP; lane++) {
        const auto &own = *static_cast<const product *>(parts[lane]);
        for (unsigned i = 0; i < 4; i++)
            unpack(own.left[i], &left[lane / 4 + i % 2 * 8][lane % 4 * 2 + i / 2 * 8]);
        for (unsigned i = 0; i < 2; i++)
            unpack(own.right[i], &right[lane / 4][lane % 4 * 2 + i * 8]);
    }
    for (unsigned lane = 0; lane < WARP; lane++) {
        for (unsigned i = 0; i < 4; i++) {
            float &total = static_cast<const product *>(parts[lane])->sums[i];
            const float *row = left[lane / 4 + i / 2 * 8], *column = right[lane % 4 * 2 + i % 2];
            for (unsigned first = 0; first < DEPTH; first += TENSOR_CORE_GROUP) {
                double sum = total;
                for (unsigned k = first; k < first + TENSOR_CORE_GROUP; k++)
                    sum += double(row[k]) * column[k];
                total = toward_zero(sum);
            }
        }
    }
}

} // namespace

void *dynamic_shared_memory() {
    return shared_memory;
}

void begin_shared_memory(size_t bytes) {
    if (copies_under_way > 0)
        give_up("a block ended while it was copying to its shared memory", 0);
    scribble(shared_memory, shared_bytes = bytes);
}

void begin_copy(void *to, const void *from, bool exists, int line) {
    check_shared_row(to, line);
    if (exists && reinterpret_cast<uintptr_t>(from) % ROW_BYTES != 0)
        give_up("the source of an asynchronous copy is not aligned", line);
    scribble(to, ROW_BYTES);
    copies[threadIdx.x].push_back({to, exists ? from : nullptr});
    copies_under_way++;
}

void wait_for_copies() {
    static const char zeros[ROW_BYTES] = {};
    for (const copy &each : copies[threadIdx.x]) {
        count_access(each.from, ROW_BYTES, false);
        memcpy(each.to, each.from ? each.from : zeros, ROW_BYTES);
    }
    copies_under_way -= copies[threadIdx.x].size();
    copies[threadIdx.x].clear();
}

void load_squares(uint32_t (&to)[4], const void *row, bool is_transposed, int line) {
    check_shared_row(row, line);
    loading own = {static_cast<const uint16_t *>(row), to, is_transposed};
    meet_warp(load, &own, line);
}

void multiply_add(float (&sums)[4], const uint32_t (&left)[4], uint32_t right_first,
                  uint32_t right_second, int line) {
    product own = {sums, left, {right_first, right_second}};
    meet_warp(multiply, &own, line);
}

} // namespace emulator
