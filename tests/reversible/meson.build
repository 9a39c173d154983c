test_suites += {'reversible': files(
  'accuracy.c', 'history.c', 'long_sequences.c', 'marked.c', 'models.c', 'policies.c', 'replay.c',
  'stacks.c',
)}

subdir('stacks')
