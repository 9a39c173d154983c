test_suites += {'budget': files('auto.c', 'homes.c', 'model.c', 'plans.c')}
