library_sources += files(
  'captured_step.c',
  'planning.c',
  'snapshot.c',
  'step.c',
  'trainer.c',
  'weighting.c',
  'checkpoint/inventory.c',
  'checkpoint/resume.c',
  'checkpoint/save.c',
  'loop/evaluation.c',
  'loop/plan.c',
  'loop/run.c',
)
