test_suites += {'train': files('logs.c', 'parts.c', 'progress.c', 'runs.c', 'steps.c')}

subdir('checkpoint')
