# Each fault is planted in one of the back end's real sources, and a test that passes without it must
# then fail for the right reason.
planted_faults = {
  'write_past_the_end':
    ['kernels/random.cu', 'kernels/a_key_gives_the_same_bits_as_on_the_cpu', 'wrote past the end'],
  'missing_barrier':
    ['kernels/reduce.cu', 'kernels/a_block_sums_one_line_after_another', 'in f32: element'],
  'missing_copy_wait':
    ['attention/flash_forward.cu', 'tensor_cores/bf16_attention_matches_the_reference', 'was copying'],
  'host_reads_device_memory':
    ['kernels/update.cu', 'host_code/a_step_synchronises_once_and_allocates_nothing', 'CRASH|SEGV'],
  # The fault record is garbage too, and the host follows its pointers.
  'read_before_synchronising':
    ['device/transfer.cpp', 'host_code/an_array_may_change_as_soon_as_its_upload_returns', 'CRASH|SEGV'],
  'wrong_leading_dimension':
    ['matmul/matmul.cpp', 'kernels/a_linear_layer_matches_the_reference', 'leading dimension of D'],
  'allocation_in_a_capture':
    ['device/graph.cpp', 'graphs/a_replay_is_one_launch_and_one_wait', 'not permitted during a capture'],
  'frozen_keys':
    ['device/graph.cpp', 'graphs/only_kernels_with_random_keys_are_updated', 'element'],
  'workspace_too_small':
    ['matmul/matmul.cpp', 'kernels/a_linear_layer_matches_the_reference', 'wrote past the end'],
  'copy_before_the_kernels':
    ['device/copier.cpp', 'command/a_model_that_is_larger_than*', 'neap: |same_files'],
  'kernels_before_the_copy':
    ['device/copier.cpp', 'command/a_model_that_is_larger_than*', 'neap: |same_files'],
}

# The test of neap check that finds a fault, and what it must say. Three are not in a kernel.
self_tests = {
  'write_past_the_end': ['dropout', 'likeliest kernels: dropout$'],
  'missing_barrier': ['sum_last_axis', 'likeliest kernels: reduce$'],
  'missing_copy_wait': ['attention', 'crashed in the kernel attention'],
  'host_reads_device_memory': ['sgd', 'crashed in the kernel update '],
  'read_before_synchronising': ['add', 'failed 1 of 1|crashed'],
  'wrong_leading_dimension': ['matmul', 'likeliest kernels: matmul$'],
  'allocation_in_a_capture': ['recurrent', 'the captured model'],
  'frozen_keys': ['transformer', 'the captured model'],
  'workspace_too_small': ['matmul', 'its kernels: .*matmul'],
}

foreach name, fault : planted_faults
  source = custom_target(
    input: [name + '.sed', cuda_folder / fault[0]],
    output: name + '.cpp',
    command: [find_program('plant'), '@INPUT@', '@OUTPUT@'],
  )
  plugin = shared_library(
    name, source,
    cpp_args: emulator_args,
    kwargs: emulator_build + emulator_link + {'override_options': ['cpp_std=c++17', 'optimization=0']},
  )
  emulated_tests += plugin
  environment = emulator_environment + {
    'NEAP_CUDA_PLUGIN': plugin.full_path(), 'NEAP_EMULATOR_ORDER': 'reverse',
  }
  test(
    name + '_is_caught', find_program('expect-failure'),
    args: [fault[2], test_programs['cuda'], '--filter', fault[1]],
    env: environment, depends: plugin, suite: 'emulator', timeout: 120,
  )
  if name not in self_tests
    continue
  endif
  test(
    name + '_fails_the_self_test', find_program('expect-failure'),
    args: [self_tests[name][1], neap_command, 'check', '--device=cuda', '--only', self_tests[name][0]],
    env: environment, depends: plugin, suite: 'emulator', timeout: 120,
  )
endforeach
