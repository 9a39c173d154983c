test_suites += {
  'capture': files(
    '../backends/cuda/emulated.c', 'forward.c', 'memory.c', 'recurrent.c', 'steps.c', 'twins.c',
  ),
}
