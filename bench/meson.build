peak_openmp = dependency('openmp', required: false)
if peak_openmp.found() and host_machine.cpu_family() in ['x86_64', 'aarch64']
  # Without optimisation the chains would live in memory, whatever the build's type.
  executable('peak', 'peak.c', dependencies: [peak_openmp, libm], override_options: ['optimization=3'])
endif

executable('long_sequence', 'long_sequence.c', dependencies: [neap, libm])
executable('output_layer', 'output_layer.c', dependencies: [neap, libm])
