openmp = dependency('openmp', required: false)
# Debian's oneDNN has no pkg-config file.
onednn_folder = get_option('onednn').disabled() ? '' : get_option('onednn_folder')
onednn_library_folder = onednn_folder == '' ? '' : onednn_folder / 'lib'
if onednn_folder == ''
  onednn = cc.find_library('dnnl', has_headers: ['dnnl.h'], required: get_option('onednn'))
else
  foreach file : ['include/dnnl.h', 'lib/libdnnl.so']
    assert(import('fs').exists(onednn_folder / file), 'found no @0@ in @1@'.format(file, onednn_folder))
  endforeach
  onednn = cc.find_library('dnnl', dirs: onednn_library_folder)
endif
onednn_args = ['-DHAVE_ONEDNN=@0@'.format(onednn.found().to_int())]
onednn_args += onednn_folder == '' ? [] : ['-isystem', onednn_folder / 'include']

# Written on `real`, and compiled for f32 and for f64.
real_sources = files(
  'attention/attention.c',
  'attention/backward.c',
  'attention/rotary.c',
  'attention/single.c',
  'attention/terms.c',
  'kernels/cross_entropy.c',
  'kernels/cumsum.c',
  'kernels/extremes.c',
  'kernels/map.c',
  'kernels/norm.c',
  'kernels/reduce.c',
  'kernels/scatter.c',
  'kernels/softmax.c',
  'kernels/sparse_product.c',
  'kernels/sums.c',
  'kernels/top_k.c',
  'matmul/blocked.c',
  'matmul/dots.c',
  'matmul/multiply.c',
  'matmul/narrow.c',
  'matmul/pack.c',
  'recurrent/backward.c',
  'recurrent/recurrent.c',
  'recurrent/symbols.c',
  'recurrent/turns.c',
  'vision/batch_norm.c',
  'vision/channel_norm.c',
  'vision/column_norm.c',
  'vision/pool.c',
  'vision/resample.c',
  'vision/unfold.c',
)
f64_sources = files('kernels/eliminate.c', 'kernels/substitute.c')
tuned_sources = files(
  'kernels/adafactor.c',
  'kernels/axis.c',
  'kernels/elements.c',
  'kernels/exact_scale.c',
  'kernels/gather.c',
  'kernels/random.c',
  'kernels/stream.c',
  'kernels/update.c',
  'kernels/widen.c',
  'matmul/bf16_pack.c',
  'matmul/bf16_product.c',
  'matmul/matmul.c',
  'matmul/matvec.c',
  'simd/lines.c',
  'simd/table.c',
  'simd/walk.c',
  'vision/convolution.c',
  'vision/thin.c',
  'vision/winograd.c',
  'vision/winograd_images.c',
  'vision/winograd_products.c',
)

instruction_sets = {'baseline': []}
if host_machine.cpu_family() == 'x86_64'
  instruction_sets += {
    'avx2': ['-mavx2', '-mfma', '-mf16c', '-mprfchw'],
    'avx512': ['-mavx512f', '-mavx512dq', '-mavx512bw', '-mavx512vl', '-mfma', '-mf16c', '-mprfchw'],
  }
endif

foreach name, flags : instruction_sets
  foreach dtype : ['f32', 'f64']
    library_parts += static_library(
      'cpu_@0@_@1@'.format(name, dtype),
      real_sources,
      dtype == 'f32' ? tuned_sources : f64_sources,
      c_args: [flags, onednn_args, '-DINSTRUCTION_SET=' + name, dtype == 'f32' ? [] : '-DREAL_IS_F64'],
      include_directories: private_include,
      gnu_symbol_visibility: 'hidden',
      pic: true,
    )
  endforeach
endforeach

library_sources += files('device/crew.c', 'device/device.c', 'onednn/onednn.c', 'device/parallel.c')
if onednn.found()
  library_sources += files('onednn/bands.c', 'onednn/bf16.c', 'onednn/convolution.c', 'onednn/primitives.c')
else
  library_sources += files('onednn/bf16_absent.c')
endif
library_dependencies += [dependency('threads'), openmp, onednn]
library_args += onednn_args

summary({
  'CPU threads': openmp.found() ? 'every core' : 'one by default, as OpenMP was not found',
  'CPU convolution and bf16': onednn.found() ? 'oneDNN and our own' : 'our own, without oneDNN',
})
