test_suites += {'profile': files('profile.c', 'trace.c')}
