test_suites += {'checkpoint': files('job.c', 'refusals.c', 'resuming.c')}
