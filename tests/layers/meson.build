test_suites += {'layers': files('calls.c', 'fine_tuning.c', 'tree.c')}
