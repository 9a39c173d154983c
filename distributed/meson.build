library_sources += files(
  'agreement.c',
  'all_reduce.c',
  'bucket.c',
  'exchange.c',
  'mpi_launcher.c',
  'status.c',
  'team.c',
)

# The top folder makes the plug-in. Debian names whichever MPI is chosen "mpi-c".
mpi_plugin_sources = files('mpi.c')
mpi = dependency('', required: false)
if not get_option('mpi').disabled()
  mpi = dependency('mpi-c', 'ompi-c', 'mpich', required: false, include_type: 'system')
endif
if not mpi.found()
  mpi = dependency('mpi', language: 'c', required: get_option('mpi'), include_type: 'system')
endif
summary('MPI', mpi.found() ? 'yes' : 'left out: neap refuses to run under mpirun')
