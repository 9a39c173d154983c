test_suites += {'recurrent': files('calls.c', 'models.c', 'policies.c', 'refusals.c', 'values.c')}
