# What is particular to the CUDA back end. It runs on the emulator, and in scripts/gpu-check on a GPU.
require_a_pass = find_program('require-a-pass')
stale_plugin = shared_module('stale_plugin', 'stale_plugin.c', include_directories: private_include)
test_programs += {
  'cuda': executable(
    'test_cuda',
    files(
      'bf16.c', 'budget.c', 'command.c', 'convolution.c', 'counts.c', 'emulated.c', 'graphs.c',
      'host_code.c', 'kernels.c', 'recurrent.c', 'seq2seq.c', 'tensor_cores.c',
    ),
    files('../cli/precision.c', '../cli/resume.c', '../precision/products.c', '../recurrent/models.c'),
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
  if name != 'io'
    device_suites += {name: program}
  endif
endforeach

# These never run unless asked for, with `meson test --setup gpu --suite gpu`.
gpu_tests = cuda_test_needs
foreach name, program : device_suites
  gpu_tests += program
  test(
    name + '-gpu', require_a_pass,
    args: [program, '--tap', '--jobs=4'], protocol: 'tap', suite: 'gpu', depends: cuda_test_needs,
    env: test_environment + {'NEAP_TEST_DEVICE': 'cuda'}, timeout: 600,
  )
endforeach
alias_target('gpu-tests', gpu_tests)
add_test_setup('default', exclude_suites: ['gpu'], is_default: true)
add_test_setup('gpu')
