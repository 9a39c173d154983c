test_suites += {'layers': files('calls.c', 'tree.c')}
