openmp = dependency('openmp', required: false)

library_sources += files('device.c', 'parallel.c')
library_dependencies += openmp

summary('CPU threads', openmp.found() ? 'OpenMP' : 'one, as OpenMP was not found')
