test_suites += {'autodiff': files('checker.c', 'gradients.c', 'reuse.c', 'tape.c')}

subdir('checks')
subdir('ops')
