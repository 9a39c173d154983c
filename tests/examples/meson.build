foreach name : ['examples', 'models']
  program = executable(
    'test_' + name,
    name + '.c',
    c_args: '-DEXAMPLE_FOLDER="@0@/examples"'.format(meson.project_build_root()),
    dependencies: test_support,
    override_options: unoptimised,
    build_by_default: false,
  )
  if name == 'models'
    test_programs += {name: program}
  endif
  test(
    name, program,
    args: ['--tap'], protocol: 'tap', env: test_environment, timeout: 600,
    depends: example_programs,
  )
endforeach

program = executable(
  'test_softplus',
  custom_op_example,
  dependencies: [neap, criterion],
  override_options: unoptimised,
  build_by_default: false,
)
test('custom_op_example', program, args: ['--tap'], protocol: 'tap', env: test_environment)
