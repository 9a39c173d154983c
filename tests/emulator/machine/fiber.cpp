/* Fibers for x86-64. swapcontext would make a system call at each of millions of switches. */
#include "tests/emulator/machine/fiber.h"

#include <cstdlib>
#include <sys/mman.h>

/* AddressSanitizer must be told of each change of stack. Without it these are null. */
extern "C" __attribute__((weak, visibility("default"))) void
__sanitizer_start_switch_fiber(void **fake_stack, const void *stack, size_t bytes);
extern "C" __attribute__((weak, visibility("default"))) void
__sanitizer_finish_switch_fiber(void *fake_stack, const void **old_stack, size_t *old_bytes);

/* Saves the registers that a call preserves, and returns into another stack. */
extern "C" __attribute__((visibility("hidden"))) void switch_stacks(void **save_top, void *new_top);
asm(R"(
    .pushsection .text
    .type switch_stacks, @function
switch_stacks:
    .irp name, rbp, rbx, r12, r13, r14, r15
    push %\name
    .endr
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    .irp name, r15, r14, r13, r12, rbx, rbp
    pop %\name
    .endr
    ret
    .popsection
)");

namespace emulator {
namespace {

constexpr size_t STACK_BYTES = 128 << 10, PAGE = 4096, CACHE_LINE = 64;
constexpr int SAVED_REGISTERS = 6;

fiber *starting;

void switch_to(void **save_top, void *top, const void *stack, size_t bytes, const void **from_stack,
               size_t *from_bytes) {
    void *fake_stack = nullptr;
    if (__sanitizer_start_switch_fiber)
        __sanitizer_start_switch_fiber(&fake_stack, stack, bytes);
    switch_stacks(save_top, top);
    if (__sanitizer_finish_switch_fiber)
        __sanitizer_finish_switch_fiber(fake_stack, from_stack, from_bytes);
}

/* Stacks start at staggered offsets, or all their tops would compete for one set of the cache. */
void *first_top(char *stack, void (*entry)()) {
    static size_t made;
    auto **top = reinterpret_cast<void **>(stack + STACK_BYTES - made++ % 256 * CACHE_LINE);
    *--top = nullptr; /* where the entry would return to */
    *--top = reinterpret_cast<void *>(entry);
    return top - SAVED_REGISTERS;
}

} // namespace

void fiber::start() {
    fiber *self = starting;
    if (__sanitizer_finish_switch_fiber)
        __sanitizer_finish_switch_fiber(nullptr, &self->caller_stack, &self->caller_stack_bytes);
    self->first_body();
}

void fiber::resume(void (*body)()) {
    if (!stack) {
        void *memory = mmap(nullptr, STACK_BYTES, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
        if (memory == MAP_FAILED || mprotect(memory, PAGE, PROT_NONE) != 0)
            abort();
        stack = static_cast<char *>(memory);
        own_top = first_top(stack, start);
        first_body = body;
        starting = this;
    }
    switch_to(&caller_top, own_top, stack, STACK_BYTES, nullptr, nullptr);
}

void fiber::pause() {
    switch_to(&own_top, caller_top, caller_stack, caller_stack_bytes, &caller_stack,
              &caller_stack_bytes);
}

} // namespace emulator
