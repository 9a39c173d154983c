test_suites += {'vision': files('augment.c', 'layers.c', 'refusals.c', 'values.c')}
