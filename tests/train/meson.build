test_suites += {'train': files('parts.c', 'progress.c', 'runs.c', 'steps.c')}

subdir('checkpoint')
