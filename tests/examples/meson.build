example_folder = '-DEXAMPLE_FOLDER="@0@/examples"'.format(meson.project_build_root())
program = executable(
  'test_examples',
  files('examples.c'),
  c_args: example_folder,
  dependencies: folder_support,
  build_by_default: false,
)
example_programs = []
foreach name, example : examples
  example_programs += example
endforeach
test(
  'examples', program,
  args: ['--tap'], protocol: 'tap', env: test_environment, timeout: 600, depends: example_programs,
)

program = executable(
  'test_models',
  files('models.c', '../cli/run.c'),
  c_args: [example_folder, '-DCOMMAND_PATH="@0@"'.format(neap_command.full_path())],
  dependencies: folder_support,
  build_by_default: false,
)
test_programs += {'models': program}
test(
  'models', program,
  args: ['--tap'], protocol: 'tap', env: test_environment, timeout: 600, depends: example_programs,
)

program = executable(
  'test_softplus',
  custom_op_example,
  dependencies: [neap, criterion],
  build_by_default: false,
)
test('custom_op_example', program, args: ['--tap'], protocol: 'tap', env: test_environment)
