test_suites += {'reversible': files('history.c', 'models.c', 'policies.c', 'replay.c', 'stacks.c')}
