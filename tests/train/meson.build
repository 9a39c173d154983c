test_suites += {'train': files('parts.c', 'progress.c', 'steps.c')}

subdir('checkpoint')
