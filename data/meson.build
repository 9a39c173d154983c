library_sources += files(
  'batcher.c',
  'columns.c',
  'pairs.c',
  'rows.c',
  'symbols.c',
  'dataset/dataset.c',
  'dataset/prose.c',
  'dataset/rows.c',
  'pictures/ahead.c',
  'pictures/arrays.c',
  'pictures/batch.c',
  'pictures/folder.c',
  'pictures/layout.c',
  'pictures/set.c',
  'pictures/survey.c',
  'template/evaluate.c',
  'template/expression.c',
  'template/filters.c',
  'template/lexer.c',
  'template/machine.c',
  'template/methods.c',
  'template/operators.c',
  'template/print.c',
  'template/statement.c',
  'template/template.c',
  'template/value.c',
  'tokenizer/added.c',
  'tokenizer/bpe.c',
  'tokenizer/chat.c',
  'tokenizer/encode.c',
  'tokenizer/files.c',
  'tokenizer/from_gguf.c',
  'tokenizer/open.c',
  'tokenizer/pattern.c',
  'tokenizer/pipeline.c',
  'tokenizer/steps.c',
  'tokenizer/to_gguf.c',
)

# libcsv comes without a file for pkg-config, but the GPU bundle has one.
csv = dependency('csv', method: 'pkg-config', required: false)
if not csv.found()
  csv = cc.find_library('csv', has_headers: ['csv.h'], required: false)
endif
assert(csv.found(), 'neap needs libcsv: on Debian, install libcsv-dev')
library_dependencies += [csv, dependency('libpcre2-8')]
