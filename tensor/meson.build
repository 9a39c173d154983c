library_sources += files(
  'host.c',
  'plugin.c',
  'reference/attention.c',
  'reference/device.c',
  'reference/elementwise.c',
  'reference/gather.c',
  'reference/matmul.c',
  'reference/norm.c',
  'reference/reduce.c',
  'reference/softmax.c',
  'reference/stream.c',
  'reference/update.c',
)

library_dependencies += dependency('dl')

subdir('cpu')
