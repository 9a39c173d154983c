test_suites += {'optim': files('formulas.c', 'steps.c')}
