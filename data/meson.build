library_sources += files(
  'batcher.c',
  'columns.c',
  'pairs.c',
  'rows.c',
  'symbols.c',
)

# libcsv comes without a file for pkg-config, but the GPU bundle has one.
csv = dependency('csv', method: 'pkg-config', required: false)
if not csv.found()
  csv = cc.find_library('csv', has_headers: ['csv.h'], required: false)
endif
assert(csv.found(), 'neap needs libcsv: on Debian, install libcsv-dev')
library_dependencies += csv
