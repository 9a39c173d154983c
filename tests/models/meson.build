test_suites += {'decode': files('search.c'), 'ready_made': files('ready_made.c')}
