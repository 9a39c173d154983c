test_suites += {'checks': files('composite_ops.c', 'models.c', 'planted.c', 'raw_ops.c')}
