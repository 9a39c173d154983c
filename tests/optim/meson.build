test_suites += {'optim': files(
  'adafactor.c', 'formulas.c', 'in_backward.c', 'parts.c', 'progress.c', 'sparse.c', 'state.c',
  'stateless.c', 'steps.c',
)}
