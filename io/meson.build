library_sources += files(
  'batcher.c',
  'file.c',
  'header.c',
  'load.c',
  'pieces.c',
  'reader.c',
  'replacement.c',
  'save.c',
  'stored_type.c',
)

jansson = dependency('jansson', version: '>=2.11', required: get_option('jansson'))
library_sources += files(jansson.found() ? 'json_jansson.c' : 'json_absent.c')
library_dependencies += jansson
summary('safetensors files', jansson.found() ? 'Jansson' : 'left out: they need Jansson')
