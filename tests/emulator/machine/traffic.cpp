/* Counts the bytes that launches move in device memory, as a GPU with a perfect cache would: each
 * sector once for reading and once for writing. Kernels are compiled with -fsanitize=thread, which
 * calls a function at every access, and those functions are here in place of ThreadSanitizer's. */
#include "tests/emulator/machine/machine.h"

#include <cstdlib>
#include <sys/mman.h>

namespace emulator {
namespace {

constexpr size_t SECTOR = 32;

struct sector {
    uint32_t last_read_in, last_written_in;
};

/* A plain list, since a container's code may itself be among what is instrumented. */
struct watched {
    watched *next;
    uintptr_t first;
    size_t bytes;
    sector *sectors;
};

watched *ranges;
uint32_t launch_number;

/* Instrumented code also runs on other threads, outside the lock, but never for device memory. */
thread_local bool runs_launches __attribute__((tls_model("initial-exec")));

} // namespace

void watch_range(const void *first, size_t bytes) {
    void *sectors = mmap(nullptr, bytes / SECTOR * sizeof(sector), PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (sectors == MAP_FAILED)
        abort();
    ranges = new watched{ranges, reinterpret_cast<uintptr_t>(first), bytes,
                         static_cast<sector *>(sectors)};
}

void forget_range(const void *first) {
    watched **link = &ranges;
    while ((*link)->first != reinterpret_cast<uintptr_t>(first))
        link = &(*link)->next;
    watched *range = *link;
    *link = range->next;
    munmap(range->sectors, range->bytes / SECTOR * sizeof(sector));
    delete range;
}

void begin_counting_launch() {
    launch_number++;
    runs_launches = true;
}

void end_counting_launch() {
    runs_launches = false;
}

void count_access(const void *first, size_t bytes, bool writes) {
    if (!EMULATOR_COUNTS_TRAFFIC || !runs_launches)
        return;
    for (const watched *range = ranges; range; range = range->next) {
        size_t offset = reinterpret_cast<uintptr_t>(first) - range->first;
        if (offset >= range->bytes)
            continue;
        for (size_t i = offset / SECTOR; i * SECTOR < offset + bytes; i++) {
            sector &touched = range->sectors[i];
            uint32_t &last = writes ? touched.last_written_in : touched.last_read_in;
            counts.device_bytes += last == launch_number ? 0 : int64_t(SECTOR);
            last = launch_number;
        }
    }
}

} // namespace emulator

#if EMULATOR_COUNTS_TRAFFIC
#define HOOK(name, bytes, writes)                         \
    extern "C" void __tsan_##name##bytes(void *address) { \
        emulator::count_access(address, bytes, writes);   \
    }
#define HOOKS(bytes)                   \
    HOOK(read, bytes, false)           \
    HOOK(write, bytes, true)           \
    HOOK(unaligned_read, bytes, false) \
    HOOK(unaligned_write, bytes, true)
HOOKS(1)
HOOKS(2)
HOOKS(4)
HOOKS(8)
HOOKS(16)

extern "C" void __tsan_read_range(void *address, size_t bytes) {
    emulator::count_access(address, bytes, false);
}

extern "C" void __tsan_write_range(void *address, size_t bytes) {
    emulator::count_access(address, bytes, true);
}

extern "C" void __tsan_init() {
}
#endif
