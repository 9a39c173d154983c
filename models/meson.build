library_sources += files(
  'decode/beams.c',
  'decode/choose.c',
  'decode/decode.c',
)
