library_sources += files(
  'capture.c',
  'footprint.c',
  'forward.c',
  'graph.c',
  'inputs.c',
  'launch.c',
  'reservation.c',
)
