# These two need no Criterion.
subdir('fuzz')
subdir('threads')

criterion = dependency('criterion', required: get_option('tests'))
if not criterion.found()
  summary('tests', get_option('tests').disabled() ? 'no: disabled' : 'no: Criterion was not found')
  subdir_done()
endif
summary('tests', 'yes')

# What a suite links: the library, Criterion and all of tests/support.
test_support = declare_dependency(
  link_with: static_library(
    'test_support',
    files(
      'support/expect.c', 'support/folder.c', 'support/harness.c', 'support/run.c',
      'support/values.c',
    ),
    c_args: '-DCOMMAND_PATH="@0@"'.format(neap_command.full_path()),
    include_directories: private_include,
    link_with: op_cases,
    dependencies: [neap, criterion],
    build_by_default: false,
  ),
  compile_args: [
    '-DINCLUDE_FOLDER="@0@"'.format(meson.project_source_root() / 'include'),
    '-DSAMPLE_FOLDER="@0@/../shared/data/formats"'.format(meson.project_source_root()),
  ],
  include_directories: private_include,
  dependencies: [neap, criterion],
)

# Undefined behaviour must end its test.
test_environment = {
  'UBSAN_OPTIONS': 'halt_on_error=1:print_stacktrace=1',
}

# Criterion's macros take far longer to optimise than the tests' own code takes to run.
unoptimised = ['optimization=0']

# Each folder adds its name and sources, and becomes the program test_NAME.
test_suites = {}

subdir('backends/precision')
subdir('runtime')
subdir('tensor')
subdir('autodiff')
subdir('layers')
subdir('reversible')
subdir('budget')
subdir('capture')
subdir('optim')
subdir('io')
subdir('data')
subdir('profile')
subdir('train')
subdir('models')

test_programs = {}
foreach name, sources : test_suites
  program = executable(
    'test_' + name,
    sources,
    dependencies: test_support,
    override_options: name == 'ops' ? ['optimization=1'] : unoptimised,
    build_by_default: false,
  )
  test_programs += {name: program}
  test(name, program, args: ['--tap'], protocol: 'tap', env: test_environment, timeout: 600)
endforeach

subdir('allocation')
subdir('backends/cpu')
subdir('cli')
subdir('examples')
subdir('distributed')

if have_cuda
  subdir('backends/cuda')
  subdir('emulator')
endif
