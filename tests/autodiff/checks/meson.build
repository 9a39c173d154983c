test_suites += {'checks': files('composite_ops.c', 'conduct.c', 'models.c', 'planted.c', 'raw_ops.c')}
