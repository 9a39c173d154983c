test_suites += {'data': files('batcher.c', 'text.c')}
