program = executable(
  'test_checkpoint',
  files('job.c', 'refusals.c', 'resuming.c'),
  dependencies: test_support,
  override_options: unoptimised,
  build_by_default: false,
)
test_programs += {'checkpoint': program}
test('checkpoint', program, args: ['--tap'], protocol: 'tap', env: test_environment, timeout: 600)
