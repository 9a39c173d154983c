# The library's own objects, so that the linker can divert their allocations and nobody else's.
allocation_tests = executable(
  'test_allocation',
  'host.c',
  objects: libneap.extract_all_objects(recursive: false),
  link_whole: library_parts,
  include_directories: public_include,
  dependencies: [library_dependencies, criterion],
  link_args: '-Wl,--wrap=malloc,--wrap=calloc,--wrap=reallocarray,--wrap=strdup,--wrap=free',
  build_by_default: false,
)
test('allocation', allocation_tests, args: ['--tap'], protocol: 'tap', env: test_environment, timeout: 600)
