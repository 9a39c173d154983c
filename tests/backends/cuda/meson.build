# What is particular to the CUDA back end. It runs on the emulator, and in scripts/gpu-check on a GPU.
require_a_pass = find_program('require-a-pass')
stale_plugin = shared_module('stale_plugin', 'stale_plugin.c', include_directories: private_include)
test_programs += {
  'cuda': executable(
    'test_cuda',
    files(
      'bf16.c', 'budget.c', 'command.c', 'convolution.c', 'counts.c', 'emulated.c', 'graphs.c',
      'host_code.c', 'kernels.c', 'narrow.c', 'recurrent.c', 'seq2seq.c', 'tensor_cores.c',
    ),
    files(
      '../../cli/check.c', '../../cli/precision.c', '../../cli/resume.c', '../precision/products.c',
      '../../layers/recurrent/models.c', '../../reversible/models.c',
    ),
    c_args: [
      '-DLIBRARY_PATH="@0@"'.format(libneap.full_path()),
      '-DSTALE_PLUGIN_PATH="@0@"'.format(stale_plugin.full_path()),
    ],
    build_by_default: false,
    override_options: unoptimised,
    dependencies: [test_support, dependency('dl'), dependency('threads')],
  ),
}
device_test_needs = [neap_command, stale_plugin] + example_programs
cuda_test_needs = device_test_needs + cuda_plugin

# The programs whose tests take their device from NEAP_TEST_DEVICE.
device_suites = {}
foreach name, program : test_programs
  if name not in ['io', 'data', 'profile']
    device_suites += {name: program}
  endif
endforeach

# For scripts/gpu-check, which may run out of time: those that say most about a GPU come first.
gpu_order = ['cuda', 'ops', 'reversible', 'optim', 'train', 'capture', 'budget', 'stacks', 'precision']
foreach name : device_suites.keys()
  gpu_order += name in gpu_order ? [] : [name]
endforeach
gpu_tests = cuda_test_needs
gpu_paths = []
foreach name : gpu_order
  gpu_tests += device_suites[name]
  gpu_paths += device_suites[name].full_path()
endforeach
alias_target('gpu-tests', gpu_tests)
configure_file(input: 'gpu-tests.txt.in', output: '@BASENAME@', configuration: {'programs': '\n'.join(gpu_paths)})
