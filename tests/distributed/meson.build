# Teams. Without MPI or its mpirun, the tests that need them are skipped.
team_options = {'build_by_default': false, 'override_options': unoptimised}
ranks = executable(
  'ranks',
  files('ranks/failures.c', 'ranks/main.c', 'ranks/model.c', 'ranks/training.c'),
  include_directories: private_include,
  dependencies: neap,
  kwargs: team_options,
)
team_needs = [neap_command, ranks, examples['data_parallel']]
team_environment = {
  'TEST_RANKS': ranks.full_path(),
  'TEST_EXAMPLE': examples['data_parallel'].full_path(),
}

mpirun = find_program('mpirun', 'mpiexec', required: false)
if mpi.found() and mpirun.found()
  own_mpi = executable('own_mpi', 'own_mpi.c', dependencies: [neap, mpi], kwargs: team_options)
  rank_weights = executable(
    'rank_weights', 'rank_weights.c',
    objects: neap_command.extract_all_objects(recursive: true),
    link_args: '-Wl,--wrap=neap_close',
    dependencies: [neap, utf8proc],
    kwargs: team_options,
  )
  team_needs += [mpi_plugin, own_mpi, rank_weights]
  team_environment += {
    'TEST_LAUNCH': meson.current_source_dir() / 'launch',
    'TEST_MPIRUN': mpirun.full_path(),
    'TEST_OWN_MPI': own_mpi.full_path(),
    'TEST_RANK_WEIGHTS': rank_weights.full_path(),
  }
endif

team_sources = {'team': files('command.c', 'library.c', '../cli/offloading.c')}
team_sources += {'team_gpus': files('gpus.c')}
team_programs = {}
foreach name, sources : team_sources
  team_programs += {
    name: executable(
      'test_' + name,
      sources, 'launch.c',
      dependencies: test_support,
      kwargs: team_options,
    ),
  }
endforeach
test(
  'team', team_programs['team'],
  args: ['--tap'], protocol: 'tap', env: test_environment + team_environment, timeout: 600,
  depends: team_needs,
)
