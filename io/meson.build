library_sources += files(
  'access.c',
  'batcher.c',
  'pieces.c',
  'replacement.c',
  'source.c',
  'stored_type.c',
  'arrays/array.c',
  'arrays/idx.c',
  'arrays/npy.c',
  'arrays/text.c',
  'checkpoint/inventory.c',
  'checkpoint/resume.c',
  'checkpoint/save.c',
  'dlpack/dlpack.c',
  'dlpack/export.c',
  'dlpack/import.c',
  'profile/profile.c',
  'profile/tables.c',
  'profile/trace.c',
  'profile/views.c',
  'safetensors/adapters.c',
  'safetensors/changes.c',
  'safetensors/checksum.c',
  'safetensors/file.c',
  'safetensors/header.c',
  'safetensors/load.c',
  'safetensors/merging.c',
  'safetensors/reader.c',
  'safetensors/save.c',
  'safetensors/settings.c',
  'safetensors/writer.c',
  'text/columns.c',
  'text/decoder.c',
  'text/lines.c',
  'text/pairs.c',
  'text/rows.c',
  'text/symbols.c',
  'text/utf8.c',
)

# libcsv comes without a file for pkg-config, but the GPU bundle has one.
csv = dependency('csv', method: 'pkg-config', required: false)
if not csv.found()
  csv = cc.find_library('csv', has_headers: ['csv.h'], required: false)
endif
assert(csv.found(), 'neap needs libcsv: on Debian, install libcsv-dev')
library_dependencies += csv

jansson = dependency('jansson', version: '>=2.11', required: get_option('jansson'))

# Built even where it goes unused, so that the compiler and the linter always see it.
json_absent = static_library(
  'json_absent',
  'safetensors/json_absent.c',
  include_directories: private_include,
  gnu_symbol_visibility: 'hidden',
)
if jansson.found()
  library_sources += files('safetensors/jansson_parse.c', 'safetensors/json_jansson.c')
  library_dependencies += jansson
else
  library_parts += json_absent
endif
summary('safetensors files', jansson.found() ? 'Jansson' : 'left out: they need Jansson')

zlib = dependency('zlib', required: get_option('zlib'))
library_args += '-DHAVE_ZLIB=@0@'.format(zlib.found().to_int())
library_dependencies += zlib
summary('gzipped files', zlib.found() ? 'zlib' : 'left out: they need zlib')
