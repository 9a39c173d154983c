program = executable(
  'test_io',
  files(
    'average.c', 'batcher.c', 'idx.c', 'loading.c', 'npy.c', 'profile.c', 'reading.c', 'saving.c',
    'text.c', 'trace.c',
  ),
  c_args: '-DSAMPLE_FOLDER="@0@/../shared/data/formats"'.format(meson.project_source_root()),
  dependencies: test_support,
  override_options: unoptimised,
  build_by_default: false,
)
test_programs += {'io': program}
test('io', program, args: ['--tap'], protocol: 'tap', env: test_environment, timeout: 600)
