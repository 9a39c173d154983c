test_suites += {'tensor': files('handles.c', 'values.c')}
