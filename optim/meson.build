library_sources += files(
  'launch.c',
  'optim.c',
  'options.c',
  'planning.c',
  'schedule.c',
  'state.c',
  'stateless.c',
  'train_step.c',
  'update.c',
)
