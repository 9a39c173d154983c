test_suites += {'decode': files('search.c')}
