# Against DLPack's own header, which the library does without.
have_dlpack = cc.has_header('dlpack/dlpack.h', dependencies: criterion)
test_suites += {
  'dlpack': have_dlpack ? files('export.c', 'import.c', 'producer.c') : files('absent.c'),
}

# Listed even where it goes unused, so that the linter sees it.
static_library('dlpack_absent', 'absent.c', dependencies: test_support, build_by_default: false)
