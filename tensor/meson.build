library_sources += files(
  'arena.c',
  'buffer.c',
  'call.c',
  'compute.c',
  'context.c',
  'devices.c',
  'error.c',
  'frame.c',
  'handle.c',
  'host.c',
  'options.c',
  'plugin.c',
  'print.c',
  'product.c',
  'random.c',
  'shape.c',
  'stream.c',
  'sync.c',
  'tensor.c',
  'values.c',
  'view.c',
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
subdir('cuda')
