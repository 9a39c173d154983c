/* Stacks that take turns on one thread. */
#ifndef NEAP_TESTS_EMULATOR_FIBER_H
#define NEAP_TESTS_EMULATOR_FIBER_H

#include <cstddef>

namespace emulator {

class fiber {
  public:
    /* Runs the fiber until it pauses. The first time, it starts in `body`, which never returns. */
    void resume(void (*body)());

    /* For the fiber itself: goes back to whoever resumed it. */
    void pause();

  private:
    static void start();

    char *stack = nullptr;
    void *own_top = nullptr, *caller_top = nullptr;
    void (*first_body)() = nullptr;
    const void *caller_stack = nullptr;
    size_t caller_stack_bytes = 0;
};

} // namespace emulator

#endif
