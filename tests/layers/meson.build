test_suites += {'layers': files('calls.c', 'fine_tuning.c', 'formats.c', 'inspect.c', 'refusals.c', 'stateless.c', 'tree.c')}

subdir('attention')
subdir('recurrent')
subdir('vision')
