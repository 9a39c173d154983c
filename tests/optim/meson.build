test_suites += {
  'optim': files('adafactor.c', 'formulas.c', 'in_backward.c', 'sparse.c', 'state.c', 'stateless.c'),
}
