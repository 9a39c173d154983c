test_suites += {'reversible': files('history.c', 'marked.c', 'models.c', 'policies.c', 'replay.c', 'stacks.c')}
