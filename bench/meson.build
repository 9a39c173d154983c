# bench/run builds these by name, and scripts/test builds them all as `benchmarks`.
benchmarks = []

peak_openmp = dependency('openmp', required: false)
if peak_openmp.found() and host_machine.cpu_family() in ['x86_64', 'aarch64']
  # Without optimisation the chains would live in memory, whatever the build's type.
  benchmarks += executable(
    'peak', 'programs/peak.c',
    dependencies: [peak_openmp, libm], override_options: ['optimization=3'], build_by_default: false,
  )
endif

foreach name : ['graph_steps', 'long_sequence', 'output_layer', 'output_traffic', 'tiny_ops']
  benchmarks += executable(name, 'programs' / name + '.c', dependencies: neap, build_by_default: false)
endforeach
benchmarks += shared_library('op_rig', 'programs/op_rig.c', dependencies: neap, build_by_default: false)
alias_target('benchmarks', benchmarks, examples['physics_informed'])
