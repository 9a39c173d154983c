test_suites += {
  'ops': files(
    'arrange.c',
    'back_ends.c',
    'captured.c',
    'cross_entropy.c',
    'derivatives.c',
    'dry.c',
    'networks.c',
    'pointwise.c',
    'random.c',
    'refusals.c',
    'shapes.c',
    'systems.c', 'trials.c',
  ),
}
