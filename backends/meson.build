library_sources += files(
  'dry/dry.c',
  'host/cgroup.c',
  'host/host.c',
  'reference/adafactor.c',
  'reference/attention.c',
  'reference/axis.c',
  'reference/channel_norm.c',
  'reference/convolution.c',
  'reference/device.c',
  'reference/elementwise.c',
  'reference/gather.c',
  'reference/linear_systems.c',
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

subdir('cpu')
subdir('cuda')
