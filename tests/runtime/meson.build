test_suites += {'runtime': files('arena.c', 'errors.c')}
