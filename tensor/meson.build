library_sources += files(
  'absent_gpu.c',
  'arena.c',
  'buffer.c',
  'call.c',
  'claim.c',
  'compute.c',
  'context.c',
  'devices.c',
  'dry.c',
  'error.c',
  'footprint.c',
  'frame.c',
  'guard.c',
  'handle.c',
  'host.c',
  'loan.c',
  'observer.c',
  'options.c',
  'playback.c',
  'plugin.c',
  'plugin_path.c',
  'print.c',
  'product.c',
  'random.c',
  'rehearsal.c',
  'shape.c',
  'sparse.c',
  'stream.c',
  'sync.c',
  'system_files.c',
  'tensor.c',
  'transcript.c',
  'values.c',
  'view.c',
  'reference/adafactor.c',
  'reference/attention.c',
  'reference/axis.c',
  'reference/channel_norm.c',
  'reference/convolution.c',
  'reference/device.c',
  'reference/elementwise.c',
  'reference/gather.c',
  'reference/matmul.c',
  'reference/norm.c',
  'reference/pool.c',
  'reference/recurrent.c',
  'reference/reduce.c',
  'reference/resample.c',
  'reference/rotary.c',
  'reference/softmax.c',
  'reference/stream.c',
  'reference/update.c',
)

library_dependencies += dependency('dl')

installation = configuration_data()
installation.set_quoted('INSTALLED_LIBRARY_FOLDER', get_option('prefix') / get_option('libdir'))
configure_file(output: 'installation.h', configuration: installation)

subdir('cpu')
subdir('cuda')
subdir('team')
