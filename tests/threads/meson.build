threads_sources = files('contexts.c', 'errands.c', 'loans.c')

# scripts/check-threads builds this. It has its own copy of the library, without OpenMP.
if cc.get_id() == 'clang'
  sanitized_args = ['-fsanitize=thread', '-g1', '-U_OPENMP']
  # The instruction sets share their source, so the baseline stands for them all.
  aliases = []
  foreach name, flags : instruction_sets
    if name != 'baseline'
      aliases += '-Wl,--defsym=@0@_kernels=baseline_kernels'.format(name)
    endif
  endforeach
  parts = []
  foreach dtype : ['f32', 'f64']
    parts += static_library(
      'sanitized_' + dtype,
      real_sources,
      dtype == 'f32' ? library_sources + tuned_sources : f64_sources,
      c_args: [library_args, sanitized_args, '-DINSTRUCTION_SET=baseline', dtype == 'f32' ? [] : '-DREAL_IS_F64'],
      include_directories: private_include,
      dependencies: library_dependencies,
      override_options: ['optimization=0'],
      build_by_default: false,
    )
  endforeach
  executable(
    'sanitized_threads',
    threads_sources,
    'tasks.c',
    c_args: sanitized_args,
    link_args: ['-fsanitize=thread', '-Wl,--wrap=run_tasks', aliases],
    link_with: parts,
    include_directories: private_include,
    dependencies: library_dependencies,
    override_options: ['optimization=0'],
    build_by_default: false,
  )
else
  # Never built, but the linter needs the command.
  static_library('tasks', 'tasks.c', include_directories: private_include, build_by_default: false)
endif

if not get_option('tests').disabled()
  program = executable(
    'test_threads',
    threads_sources,
    include_directories: private_include,
    dependencies: [neap, dependency('threads')],
    build_by_default: false,
  )
  test('threads', program, protocol: 'tap', timeout: 600)
endif
