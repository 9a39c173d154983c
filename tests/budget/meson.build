test_suites += {'budget': files('auto.c', 'model.c', 'plans.c')}
