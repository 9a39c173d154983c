test_suites += {'autodiff': files('checker.c', 'tape.c')}
