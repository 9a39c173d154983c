test_suites += {
  'precision': files(
    '../../capture/twins.c', '../../reversible/models.c', 'products.c', 'rounding.c', 'setting.c',
  ),
}
