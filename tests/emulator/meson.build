# The emulator: the plug-in's own sources, built by the host compiler, with stand-ins for CUDA.
have_emulator = (
  host_machine.cpu_family() == 'x86_64' and add_languages('cpp', native: false, required: false)
)
if not have_emulator
  assert(not get_option('cuda').enabled() or host_machine.cpu_family() != 'x86_64',
         'the CUDA emulator needs a C++ compiler')
  summary('emulator', 'no: it needs x86-64 and a C++ compiler')
  subdir_done()
endif
cpp = meson.get_compiler('cpp')

# Traffic is counted through gcc's instrumentation for ThreadSanitizer, which rules out the others.
counts_traffic = get_option('b_sanitize') == 'none' and cpp.get_id() == 'gcc'
counting_args = counts_traffic ? [
  '-fsanitize=thread', '--param=tsan-instrument-func-entry-exit=0',
] : []

emulator_args = [
  '-ffp-contract=off', '-fno-math-errno', '-fno-strict-aliasing',
  '-Wno-unused-parameter', '-Wno-unknown-pragmas', '-Wno-missing-field-initializers',
  '-DEMULATOR_COUNTS_TRAFFIC=@0@'.format(counts_traffic.to_int()),
]
cudnn_stand_ins = []
emulator_link_args = ['-Wl,-u,neap_plugin_entry', '-Wl,-u,emulator_read_counts', '-Wl,-Bsymbolic']
if have_cudnn
  # Descriptors are the real library's. It comes last, so that it defines only what the stand-ins do not.
  cudnn_stand_ins = files(
    'libraries/cudnn.cpp', 'libraries/cudnn_arithmetic.cpp',
    'libraries/cudnn_recurrent.cpp', 'libraries/cudnn_recurrent_arithmetic.cpp',
  )
  emulator_link_args += cudnn_library
  emulator_args += cudnn_include_args == [] ? [] : ['-isystem', cudnn_headers]
endif
# The adapter finds these by name, once NEAP_NCCL_LIBRARY names the emulator itself.
nccl_stand_in = have_nccl ? files('libraries/nccl.cpp') : []
emulator_link_args += have_nccl ? ['-Wl,-u,ncclAllReduce'] : []
emulator_args += nccl_args
if get_option('b_sanitize').contains('undefined')
  emulator_args += ['-g1', '-fsanitize=float-cast-overflow']
endif
if toolkit != ''
  emulator_args += ['-isystem', toolkit / 'include']
endif
emulator_args += cublas_include_args
emulator_build = {
  'include_directories': [include_directories('include'), private_include],
  'build_by_default': false,
  'gnu_symbol_visibility': 'inlineshidden',
  'override_options': ['cpp_std=c++17'],
}

kernel_wrappers = []
host_wrappers = []
foreach source : cuda_host_sources + cuda_kernel_sources
  wrapper = configure_file(
    input: 'source.cpp.in',
    output: source.underscorify() + '.cpp',
    configuration: {'source': 'backends/cuda' / source},
  )
  if source in cuda_kernel_sources
    kernel_wrappers += wrapper
  else
    host_wrappers += wrapper
  endif
endforeach

emulated_kernels = static_library(
  'emulated_kernels', kernel_wrappers,
  cpp_args: emulator_args + counting_args, kwargs: emulator_build,
)
emulated_host = static_library(
  'emulated_host', host_wrappers, cudnn_stand_ins, nccl_stand_in,
  files(
    'libraries/cub_sort.cpp', 'libraries/cublas.cpp', 'libraries/cublas_descriptors.cpp',
    'machine/calls.cpp', 'machine/devices.cpp', 'machine/fiber.cpp', 'machine/graphs.cpp',
    'machine/memory.cpp', 'machine/streams.cpp', 'machine/tensor_cores.cpp',
    'machine/threads.cpp', 'machine/traffic.cpp',
  ),
  cpp_args: emulator_args, kwargs: emulator_build,
)

# Linking takes from the archives only what nothing earlier has defined, starting from these.
emulator_link = {
  'link_with': [emulated_host, emulated_kernels],
  'link_args': emulator_link_args,
  'build_rpath': have_cudnn ? fs.parent(cudnn_library) : '',
}
emulator = shared_library('neap-emulator', build_by_default: false, kwargs: emulator_link)

emulator_environment = test_environment + {
  'NEAP_TEST_DEVICE': 'cuda', 'NEAP_CUDA_PLUGIN': emulator.full_path(),
}
emulated_tests = device_test_needs + emulator
foreach name, program : device_suites
  emulated_tests += program
  # Between them, these three reach every kernel.
  foreach order : name in ['ops', 'reversible', 'cuda'] ? ['forward', 'reverse'] : ['forward']
    test(
      '@0@-emulated-@1@'.format(name, order), require_a_pass,
      args: [program, '--tap'], priority: name in ['ops', 'reversible'] ? 1 : 0,
      protocol: 'tap', suite: 'emulator',
      env: emulator_environment + {'NEAP_EMULATOR_ORDER': order},
      depends: cuda_test_needs + emulator, timeout: 900,
    )
  endforeach
endforeach

emulated_tests += team_needs + team_programs['team_gpus']
test(
  'team-emulated', team_programs['team_gpus'],
  args: ['--tap'], protocol: 'tap', suite: 'emulator',
  env: emulator_environment + team_environment + (have_nccl ? {'TEST_HAS_NCCL': '1'} : {}),
  depends: team_needs + emulator, timeout: 900,
)

subdir('planted')

# All that the suite needs but the real plug-in, which is slow to compile.
alias_target('emulated-tests', emulated_tests)
