library_sources += files('batch.c', 'ladder.c', 'planner.c', 'refusal.c', 'trial.c')
