library_sources += files(
  'captured_step.c',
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
