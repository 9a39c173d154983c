fuzz_sources = files(
  'arguments.c', 'arrays.c', 'checkpoint.c', 'fuzz.c', 'language.c', 'mending.c', 'pairs.c',
  'safetensors.c',
)

# scripts/fuzz builds this. It has its own copy of the library, so any folder of clang's will do.
if cc.get_id() != 'clang'
  # Never built, but the linter needs the commands.
  static_library(
    'fuzz',
    fuzz_sources,
    include_directories: [private_include, command_include],
    build_by_default: false,
  )
  subdir_done()
endif

fs = import('fs')
fuzz_sanitizers = ['-fsanitize=address,undefined', '-fno-sanitize-recover=all']

# Only the parsers guide the search and are worth optimising.
parser_sources = []
other_sources = []
foreach source : library_sources
  folder = fs.parent(source)
  if fs.name(folder) in ['io', 'data', 'checkpoint', 'decoder'] or fs.name(fs.parent(folder)) in ['io', 'data']
    parser_sources += source
  else
    other_sources += source
  endif
endforeach
parser_sources += files(
  '../../cli/options/arguments.c',
  '../../cli/options/help.c',
  '../../cli/options/options.c',
  '../../cli/options/spelling.c',
  '../../cli/output/output.c',
  '../../cli/training/optimizer.c',
  '../../cli/training/record.c',
)

executable(
  'fuzz',
  fuzz_sources,
  parser_sources,
  c_args: [library_args, fuzz_sanitizers, '-g1', '-fsanitize=fuzzer-no-link'],
  link_args: [fuzz_sanitizers, '-fsanitize=fuzzer'],
  link_with: static_library(
    'fuzzed',
    other_sources,
    c_args: [library_args, fuzz_sanitizers, '-g1'],
    include_directories: private_include,
    dependencies: library_dependencies,
    override_options: ['optimization=0'],
    build_by_default: false,
  ),
  include_directories: [private_include, command_include],
  dependencies: library_dependencies,
  override_options: ['optimization=1'],
  build_by_default: false,
)
