# clang-tidy for the back end and its emulator. It is the part of .clang-tidy that looks for bugs: the
# other families fight CUDA's names and idioms, or take minutes on its headers. What else is off:
#
# bugprone-reserved-identifier          The emulator defines CUDA's names, such as __syncthreads.
# bugprone-suspicious-include           The emulator compiles each source by including it.
# performance-unnecessary-value-param   It takes three times as long as all the rest.
Checks: >
  -*,
  bugprone-*,
  performance-*,
  -bugprone-easily-swappable-parameters,
  -bugprone-macro-parentheses,
  -bugprone-reserved-identifier,
  -bugprone-sizeof-expression,
  -bugprone-suspicious-include,
  -performance-unnecessary-value-param
WarningsAsErrors: '*'
HeaderFilterRegex: '(backends/cuda|tests/(backends/cuda|emulator))/'
