test_suites += {
  'attention': files('cache.c', 'layers.c', 'refusals.c', 'values.c', '../../reversible/models.c'),
}
