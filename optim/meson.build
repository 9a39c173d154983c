library_sources += files(
  'optim.c',
  'options.c',
  'planning.c',
  'schedule.c',
  'train_step.c',
  'update.c',
)
