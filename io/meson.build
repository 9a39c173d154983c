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
  'safetensors/file.c',
  'safetensors/header.c',
  'safetensors/json.c',
  'safetensors/load.c',
  'safetensors/merging.c',
  'safetensors/reader.c',
  'safetensors/save.c',
  'safetensors/settings.c',
  'safetensors/writer.c',
  'text/decoder.c',
  'text/escape.c',
  'text/lines.c',
  'text/utf8.c',
)

jansson = dependency('jansson', version: '>=2.11')
utf8proc = dependency('libutf8proc')
library_dependencies += [jansson, utf8proc, dependency('zlib')]
