library_sources += files(
  'chunks.c',
  'half.c',
  'pass.c',
  'range.c',
  'stack.c',
  'stream.c',
)
