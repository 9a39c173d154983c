test_suites += {'data': files('batcher.c', 'conversations.c', 'pictures.c', 'text.c')}
