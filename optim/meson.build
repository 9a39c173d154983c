library_sources += files(
  'launch.c',
  'optim.c',
  'options.c',
  'schedule.c',
  'state.c',
  'stateless.c',
  'update.c',
)
