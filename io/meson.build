library_sources += files(
  'access.c',
  'pieces.c',
  'replacement.c',
  'source.c',
  'stored_type.c',
  'arrays/array.c',
  'arrays/idx.c',
  'arrays/npy.c',
  'arrays/text.c',
  'dlpack/dlpack.c',
  'dlpack/export.c',
  'dlpack/import.c',
  'safetensors/adapters.c',
  'safetensors/changes.c',
  'safetensors/checksum.c',
  'safetensors/file.c',
  'safetensors/header.c',
  'safetensors/jansson_parse.c',
  'safetensors/json_jansson.c',
  'safetensors/load.c',
  'safetensors/merging.c',
  'safetensors/reader.c',
  'safetensors/save.c',
  'safetensors/settings.c',
  'safetensors/writer.c',
  'text/decoder.c',
  'text/lines.c',
  'text/utf8.c',
)

jansson = dependency('jansson', version: '>=2.11', required: get_option('jansson'))

# Built even where it goes unused, so that the compiler and the linter always see it.
json_absent = static_library(
  'json_absent',
  'safetensors/json_absent.c',
  include_directories: private_include,
  gnu_symbol_visibility: 'hidden',
)
if jansson.found()
  library_dependencies += jansson
else
  library_parts += json_absent
endif
summary('safetensors files', jansson.found() ? 'Jansson' : 'left out: they need Jansson')

zlib = dependency('zlib', required: get_option('zlib'))
library_args += '-DHAVE_ZLIB=@0@'.format(zlib.found().to_int())
library_dependencies += zlib
summary('gzipped files', zlib.found() ? 'zlib' : 'left out: they need zlib')
