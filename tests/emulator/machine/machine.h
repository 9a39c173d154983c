/* The emulated machine, as the stand-ins for CUDA's libraries see it. */
#ifndef NEAP_TESTS_EMULATOR_MACHINE_H
#define NEAP_TESTS_EMULATOR_MACHINE_H

#include "emulated_cuda.h"
#include "tests/emulator/counts.h"
#include "tests/emulator/machine/tensor_cores.h"

#include <mutex>

namespace emulator {

constexpr size_t MEMORY_BYTES = size_t(4) << 30;

/* calls.cpp */

extern emulator_counts counts;

/* An environment variable, or "". It is read anew each time, so that a test can change it. */
const char *setting(const char *variable);
bool setting_is(const char *variable, const char *value);

/* Opens every stand-in. It holds the machine's one lock, and returns `failure` if
 * NEAP_EMULATOR_FAIL names the function or a capture forbids it. */
#define BEGIN_CALL(failure) BEGIN_CALL_AS(__func__, failure)
#define BEGIN_CALL_AS(name, failure)                                   \
    std::lock_guard<std::mutex> held(emulator::one_lock);              \
    if (emulator::must_fail(name) || emulator::spoils_a_capture(name)) \
    return failure
extern std::mutex one_lock;
bool must_fail(const char *function);

/* Refuses a call that breaks its contract, as the real library may or may not. */
#define REQUIRE(condition, status, ...)                                 \
    do {                                                                \
        if (!(condition))                                               \
            return emulator::complain(__func__, __VA_ARGS__), (status); \
    } while (false)
void complain(const char *where, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* devices.cpp */

int current_gpu();
int gpu_count();
int compute_capability(); /* such as 90 */

/* streams.cpp */

/* Whether it is a live stream of the current GPU. */
bool is_usable(cudaStream_t stream);

/* Work runs when its stream is synchronised, and only then can it touch device memory. A graph may
 * run it many times. */
void enqueue(cudaStream_t stream, std::function<void()> work);

/* Work that waits for other processes, and returns whether it is done. It is tried at each query of
 * the stream, which takes one at a time. NULL gives it up. */
void enqueue_joint_work(cudaStream_t stream, std::function<bool()> work);

/* graphs.cpp */

/* Takes the work, if the stream is being captured. */
bool capture_work(cudaStream_t stream, std::function<void()> &work, bool is_kernel);

/* For a call that some captures forbid, and for one that the stream's own does. */
bool spoils_a_capture(const char *function);
bool spoils_its_capture(cudaStream_t stream);

/* memory.cpp */

/* Whether all the bytes are mapped, and open to the current GPU. */
bool is_device_memory(const void *first, size_t bytes);
void set_memory_reachable(int gpu, bool reachable);
void *find_driver_function(const char *name);

/* Makes bytes NaN as floats, and -1 as integers. */
inline void scribble(void *first, size_t bytes) {
    memset(first, 0xFF, bytes);
}

/* traffic.cpp */

void watch_range(const void *first, size_t bytes);
void forget_range(const void *first);
void begin_counting_launch();
void end_counting_launch();
void count_access(const void *first, size_t bytes, bool writes);

/* threads.cpp */

constexpr unsigned WARP = 32, MOST_THREADS = 1024;
/* Of dynamic shared memory: what a kernel has without asking, and what every GPU with bf16 has. */
constexpr size_t USUAL_SHARED_BYTES = 48 << 10, MOST_SHARED_BYTES = 99 << 10;

void run_grid(dim3 grid, dim3 block, size_t shared_bytes, const std::function<void()> &thread);

/* For a kernel's thread. Once its whole warp has come, the action runs on all the lanes' parts. */
using warp_action = void(void *const *parts, int line);
void meet_warp(warp_action *action, void *part, int line);

/* For what a GPU leaves undefined. */
[[noreturn]] void give_up(const char *why, int line);

} // namespace emulator

#endif
