# These use the public API alone, so that the test suites can link them too.
op_cases = static_library(
  'op_cases',
  'cases.c', 'compare.c', 'samples.c', 'trial.c', 'verdict.c',
  include_directories: private_include,
  gnu_symbol_visibility: 'hidden',
)
library_parts += op_cases
library_sources += files(
  'faults.c', 'formats.c', 'kernel_log.c', 'models.c', 'ops.c', 'optimizers.c', 'self_test.c',
)
