diverted = [
  'malloc', 'calloc', 'realloc', 'reallocarray', 'strdup', 'free', 'iconv_open', 'iconv_close',
  'mmap64', 'munmap', 'mprotect', 'arena_allocate', 'inflateInit2_', 'json_loadb', 'fsync',
]

# The library's own objects, so that the linker can divert their allocations and nobody else's.
allocation_tests = executable(
  'test_allocation',
  files('files.c', 'heap.c', 'steps.c', 'tools.c', 'trial.c'),
  objects: libneap.extract_all_objects(recursive: false),
  link_whole: library_parts,
  include_directories: private_include,
  dependencies: [library_dependencies, criterion],
  link_args: '-Wl,--wrap=' + ',--wrap='.join(diverted),
  override_options: unoptimised,
  build_by_default: false,
)
test('allocation', allocation_tests, args: ['--tap'], protocol: 'tap', env: test_environment, timeout: 600)
