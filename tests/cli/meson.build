program = executable(
  'test_cli',
  files(
    'budgets.c', 'capture.c', 'check.c', 'checkpoints.c', 'gpt2.c', 'images.c', 'offloading.c',
    'optimizer.c', 'outputs.c', 'pictures.c', 'planning.c',
    'precision.c', 'pretrained.c', 'profile.c',
    'resume.c', 'sampling.c', 'seq2seq.c', 'stopping.c', 'terminal.c', 'training.c', 'usage.c',
    'validation.c',
  ),
  c_args: '-DFIXTURE_FOLDER="@0@"'.format(meson.current_source_dir() / 'fixtures'),
  dependencies: test_support,
  override_options: unoptimised,
  build_by_default: false,
)
test(
  'cli', program,
  args: ['--tap'], protocol: 'tap', env: test_environment, timeout: 600, depends: neap_command,
)
