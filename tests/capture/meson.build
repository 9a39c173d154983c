test_suites += {
  'capture': files(
    '../cuda/emulated.c', 'forward.c', 'memory.c', 'recurrent.c', 'steps.c', 'twins.c',
  ),
}
