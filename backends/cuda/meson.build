# The plug-in. nvcc is called by hand, since meson's own support misses changes to headers. It also
# links, so the plug-in takes nothing from the C compiler or its flags.
cuda_host_sources = [
  'device/device.cpp',
  'device/graph.cpp',
  'device/memory.cpp',
  'device/status.cpp',
  'device/transfer.cpp',
  'device/copier.cpp',
  'libraries/blas.cpp',
  'matmul/matmul.cpp',
]
cuda_kernel_sources = [
  'attention/attention.cu',
  'attention/backward.cu',
  'attention/flash_backward.cu',
  'attention/flash_forward.cu',
  'attention/rotary.cu',
  'kernels/adafactor.cu',
  'kernels/axis.cu',
  'kernels/copy.cu',
  'kernels/gather.cu',
  'kernels/linear_systems.cu',
  'kernels/map.cu',
  'kernels/norm.cu',
  'kernels/random.cu',
  'kernels/reduce.cu',
  'kernels/softmax.cu',
  'kernels/stream.cu',
  'kernels/update.cu',
  'kernels/widen.cu',
  'libraries/sort.cu',
  'matmul/matvec.cu',
  'matmul/rounding.cu',
  'recurrent/cells.cu',
  'recurrent/recurrent.cu',
  'vision/channel_norm.cu',
  'vision/convolution.cu',
  'vision/pool.cu',
  'vision/resample.cu',
]
cuda_folder = meson.current_source_dir()
have_cuda = false

nvcc = find_program('nvcc', required: get_option('cuda'))
if not nvcc.found()
  summary('cuda', get_option('cuda').disabled() ? 'no: disabled' : 'no: nvcc is not on PATH')
  subdir_done()
endif

# Code for each architecture, and the last one's PTX, which the driver compiles for later GPUs. By
# default that is 90's, since 120's would not serve 100 and 110.
architectures = get_option('gpu_architectures')
if architectures == []
  knows_120 = 'sm_120' in run_command(nvcc, '--list-gpu-code', check: false).stdout().split()
  architectures = ['75', '80'] + (knows_120 ? ['120'] : []) + ['90']
endif
nvcc_args = ['-std=c++17']
foreach number : architectures
  nvcc_args += '-gencode=arch=compute_@0@,code=sm_@0@'.format(number)
endforeach
nvcc_args += '-gencode=arch=compute_@0@,code=compute_@0@'.format(architectures[-1])
nvcc_link_args = ['-shared', '-Xlinker=--no-undefined,--exclude-libs=ALL']

# pip's packages have libNAME.so.N but no libNAME.so, so those are linked by their full paths.
fs = import('fs')
cublas_folder = get_option('cublas_folder')
cublas_include_args = []
if cublas_folder == ''
  nvcc_link_args += '-lcublasLt'
else
  cuda_major = run_command(nvcc, '--version', check: true).stdout().split('release ')[1].split('.')[0]
  cublas_library = cublas_folder / 'lib/libcublasLt.so.' + cuda_major
  foreach file : [cublas_folder / 'include/cublasLt.h', cublas_library]
    assert(fs.exists(file), 'found no ' + file)
  endforeach
  # These come after the toolkit's own, since pip puts another runtime's headers beside cuBLAS's.
  cublas_include_args = ['-isystem', cublas_folder / 'include']
  nvcc_args += cublas_include_args
  nvcc_link_args += '-Xlinker=--no-as-needed,@0@,--enable-new-dtags,-rpath,@1@'.format(
    cublas_library, fs.parent(cublas_library),
  )
endif

nvcc_probe = run_command(
  nvcc, nvcc_args, nvcc_link_args, '-Xcompiler=-fPIC', '--verbose', files('device/probe.cu'),
  '-o', meson.current_build_dir() / 'probe.so',
  check: false,
)
toolkit = ''
complaints = []
foreach line : nvcc_probe.stderr().split('\n')
  if line.startswith('#$ TOP=')
    toolkit = line.substring(7).strip()
  elif line != '' and not line.startswith('#')
    complaints += line
  endif
endforeach
if nvcc_probe.returncode() != 0
  reason = 'nvcc cannot build the CUDA plug-in:\n' + '\n'.join(complaints)
  assert(not get_option('cuda').enabled(), reason)
  message(reason)
  summary('cuda', 'no: nvcc cannot build it; see above')
  subdir_done()
endif
have_cuda = true
summary('cuda', 'yes: sm_' + ', sm_'.join(architectures))

# A toolkit is often outside the loader's path. A distribution's own has no folder, and needs none.
foreach folder : toolkit == '' ? [] : [toolkit / 'lib64', toolkit / 'lib']
  if fs.exists(folder / 'libcublasLt.so')
    nvcc_link_args += '-Xlinker=--enable-new-dtags,-rpath,' + folder
    break
  endif
endforeach

# As on the CPU, a multiply and an add are fused only where a kernel asks for it.
nvcc_compile_args = [
  '-O2', '--fmad=false', '-DNDEBUG', '--generate-line-info',
  '-Xcompiler=-fPIC,-fvisibility=hidden,-Wall,-Wextra,-Wno-unused-parameter,-Wno-unknown-pragmas',
  '-I' + meson.project_source_root(), '-I' + meson.project_source_root() / 'include',
]
# Not for 120, where CUB's own sort spills.
nvcc_compile_args += '120' in architectures ? [] : ['-Xptxas=--warn-on-spills']

cudnn_library = ''
cudnn_roots = get_option('cudnn_folder') != '' ? [get_option('cudnn_folder')] : [toolkit, '/usr']
multiarch = host_machine.cpu_family() + '-linux-gnu'
foreach root : get_option('cudnn').disabled() ? [] : cudnn_roots
  foreach folder : ['lib64', 'lib', 'lib' / multiarch]
    foreach headers : ['include', 'include' / multiarch]
      if (cudnn_library == '' and root != '' and fs.exists(root / folder / 'libcudnn.so.9')
          and fs.exists(root / headers / 'cudnn.h'))
        cudnn_library = root / folder / 'libcudnn.so.9'
        cudnn_headers = root / headers
      endif
    endforeach
  endforeach
endforeach
have_cudnn = cudnn_library != ''
assert(have_cudnn or not (get_option('cudnn').enabled() or
                          (get_option('cudnn').auto() and get_option('cudnn_folder') != '')),
       'found no include/cudnn.h with lib/libcudnn.so.9 in ' + ' or '.join(cudnn_roots))
summary('cuDNN', have_cudnn ? cudnn_library : 'left out: convolution on a GPU will be slow')
cuda_host_sources += have_cudnn ? ['libraries/dnn.cpp', 'libraries/dnn_recurrent.cpp'] : ['libraries/dnn_absent.cpp']
if have_cudnn
  cudnn_link_args = [
    '--no-as-needed', cudnn_library, '--enable-new-dtags', '-rpath', fs.parent(cudnn_library),
  ]
  nvcc_link_args += '-Xlinker=' + ','.join(cudnn_link_args)
  # A system's own folder must keep its place among the compiler's.
  cudnn_include_args = cudnn_headers.startswith('/usr/include') ? [] : ['-I' + cudnn_headers]
  nvcc_compile_args += cudnn_include_args
endif

# Only NCCL's header is needed here. The library is loaded when a team first wants it.
nccl_root = ''
nccl_roots = get_option('nccl_folder') != '' ? [get_option('nccl_folder')] : [toolkit, '/usr']
foreach root : get_option('nccl').disabled() ? [] : nccl_roots
  if nccl_root == '' and root != '' and fs.exists(root / 'include/nccl.h')
    nccl_root = root
  endif
endforeach
have_nccl = nccl_root != ''
assert(have_nccl or not (get_option('nccl').enabled() or
                         (get_option('nccl').auto() and get_option('nccl_folder') != '')),
       'found no include/nccl.h in ' + ' or '.join(nccl_roots))
summary('NCCL', have_nccl ? nccl_root : 'left out: GPUs exchange gradients through the host')
cuda_host_sources += have_nccl ? 'libraries/link_nccl.cpp' : 'libraries/link_absent.cpp'
nccl_args = ['-DNEAP_NCCL_FOLDER="@0@"'.format(nccl_root / 'lib')]
nccl_args += nccl_root in ['', toolkit, '/usr'] ? [] : ['-isystem', nccl_root / 'include']
nvcc_compile_args += nccl_args

if get_option('werror')
  nvcc_compile_args += ['--Werror=all-warnings', '-Xptxas=--warning-as-error', '-Xcompiler=-Werror']
endif

cuda_objects = []
foreach source : cuda_host_sources + cuda_kernel_sources
  cuda_objects += custom_target(
    input: source,
    output: source.underscorify() + '.o',
    depfile: source.underscorify() + '.d',
    command: [
      nvcc, nvcc_args, nvcc_compile_args, '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@',
    ],
  )
endforeach
