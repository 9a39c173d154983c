test_suites += {
  'stacks': files(
    'exact.c', 'flows.c', 'loops.c', 'captured.c', 'customs.c', 'formulas.c', 'generator.c', 'mistakes.c', 'mixes.c',
    'penalty.c', 'property.c', 'refusals.c', 'results.c', 'skip.c', '../../autodiff/checks/planted.c',
  ),
}
