/* Runs a grid. Blocks take turns, and so do a block's warps and a warp's lanes, each going as far
 * as it can before the next starts. NEAP_EMULATOR_ORDER=reverse turns all three orders round, so
 * that one order or the other is the worst case for a missing barrier. */
#include "tests/emulator/machine/fiber.h"
#include "tests/emulator/machine/machine.h"
#include "tests/emulator/machine/tensor_cores.h"

#include <algorithm>
#include <cstdlib>

uint3 threadIdx, blockIdx;
dim3 blockDim, gridDim;

namespace emulator {
namespace {

enum class stop { finished, barrier, meeting };

struct thread {
    fiber stack;
    stop at = stop::finished;
    int line = 0;
    warp_action *action = nullptr; /* of a meeting */
    void *part = nullptr;
};

thread threads[MOST_THREADS];
const std::function<void()> *kernel;
bool is_reversed, is_on_fiber;

unsigned in_order(unsigned i, unsigned count) {
    return is_reversed ? count - 1 - i : i;
}

/* A GPU may hang on this. */
[[noreturn]] void give_up_on_divergence(int line) {
    give_up("only some threads reach a barrier or a call for the whole warp", line);
}

void stop_at(stop where, int line) {
    if (!is_on_fiber)
        give_up_on_divergence(line);
    thread &self = threads[threadIdx.x];
    self.at = where;
    self.line = line;
    self.stack.pause();
}

void run_kernels() {
    for (;;) {
        (*kernel)();
        stop_at(stop::finished, 0);
    }
}

stop common_stop(unsigned first, unsigned count) {
    const thread &leader = threads[first];
    for (unsigned i = first + 1; i < first + count; i++)
        if (threads[i].at != leader.at || threads[i].line != leader.line)
            give_up_on_divergence(std::max(leader.line, threads[i].line));
    return leader.at;
}

/* If a warp's first lane ends without ever waiting, so must the others, which then need no
 * fibers. */
void advance_lanes(unsigned first, unsigned lanes) {
    const thread &leader = threads[first + in_order(0, lanes)];
    bool is_fresh = leader.at == stop::finished;
    for (unsigned i = 0; i < lanes; i++) {
        threadIdx.x = first + in_order(i, lanes);
        is_on_fiber = i == 0 || !is_fresh || leader.at != stop::finished;
        if (is_on_fiber)
            threads[threadIdx.x].stack.resume(run_kernels);
        else
            (*kernel)();
    }
}

void run_warp(unsigned first, unsigned lanes) {
    for (;;) {
        advance_lanes(first, lanes);
        if (common_stop(first, lanes) != stop::meeting)
            return;
        if (lanes != WARP)
            give_up("a call for the whole warp names lanes that the block lacks",
                    threads[first].line);
        void *parts[WARP];
        for (unsigned lane = 0; lane < WARP; lane++)
            parts[lane] = threads[first + lane].part;
        threads[first].action(parts, threads[first].line);
    }
}

void run_block() {
    unsigned warps = (blockDim.x + WARP - 1) / WARP;
    do {
        for (unsigned i = 0; i < warps; i++) {
            unsigned first = in_order(i, warps) * WARP;
            run_warp(first, std::min(WARP, blockDim.x - first));
        }
    } while (common_stop(0, blockDim.x) == stop::barrier);
}

struct shuffle {
    unsigned source_lane;
    uint64_t offered, received;
};

void run_shuffle(void *const *parts, int line) {
    for (unsigned lane = 0; lane < WARP; lane++) {
        auto *own = static_cast<shuffle *>(parts[lane]);
        own->received = static_cast<const shuffle *>(parts[own->source_lane])->offered;
    }
}

} // namespace

void give_up(const char *why, int line) {
    complain("a kernel", "%s, at line %d", why, line);
    abort();
}

void meet_warp(warp_action *action, void *part, int line) {
    threads[threadIdx.x].action = action;
    threads[threadIdx.x].part = part;
    stop_at(stop::meeting, line);
}

void wait_for_block(int line) {
    stop_at(stop::barrier, line);
}

uint64_t read_from_lane(unsigned mask, uint64_t bits, unsigned lane, int line) {
    if (mask != 0xFFFFFFFFU || lane >= WARP)
        give_up("only shuffles within a whole warp are emulated", line);
    shuffle own = {lane, bits, 0};
    meet_warp(run_shuffle, &own, line);
    return own.received;
}

void run_grid(dim3 grid, dim3 block, size_t shared_bytes, const std::function<void()> &thread) {
    gridDim = grid;
    blockDim = block;
    kernel = &thread;
    is_reversed = setting_is("NEAP_EMULATOR_ORDER", "reverse");
    for (unsigned i = 0; i < grid.x; i++) {
        blockIdx.x = in_order(i, grid.x);
        begin_shared_memory(shared_bytes);
        run_block();
    }
    begin_shared_memory(0);
}

} // namespace emulator
