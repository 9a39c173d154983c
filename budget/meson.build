library_sources += files('batch.c', 'ladder.c', 'planner.c', 'trial.c')
