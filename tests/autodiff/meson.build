test_suites += {'autodiff': files('checker.c', 'reuse.c', 'tape.c')}

subdir('checks')
subdir('ops')
