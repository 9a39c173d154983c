test_suites += {'tensor': files('arena.c', 'errors.c', 'handles.c', 'values.c')}
