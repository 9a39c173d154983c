test_suites += {'data': files('batcher.c', 'conversations.c', 'text.c')}
