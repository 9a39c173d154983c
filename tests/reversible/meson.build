test_suites += {'reversible': files('models.c', 'policies.c', 'replay.c', 'stacks.c')}
