test_suites += {'vision': files('layers.c', 'refusals.c', 'values.c')}
