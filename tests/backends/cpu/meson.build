cpu_tests = executable(
  'test_cpu',
  files('thread_counts.c', 'bf16.c', 'column_norm.c', 'device.c', 'edges.c', 'functions.c',
        'idle.c', 'layouts.c', 'pretend.c', 'process.c', 'recurrent.c'),
  files('../precision/products.c', '../../../backends/host/cgroup.c'),
  dependencies: [test_support, openmp],
  override_options: unoptimised,
  build_by_default: false,
)
test('cpu', cpu_tests, args: ['--tap'], protocol: 'tap', env: test_environment, timeout: 600)
