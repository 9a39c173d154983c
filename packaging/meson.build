# What other projects build against: the static library, and files for pkg-config, CMake and meson.

# An archive of the objects themselves would show a user's linker every name that they share. They
# are linked into one, in which all that the shared library hides can be made local.
merged = custom_target(
  input: [libneap.extract_all_objects(recursive: false), library_parts],
  output: 'merged.o',
  command: [
    cc.cmd_array(), '-r', '-nostdlib', get_option('b_lto') ? ['-flto'] : [],
    cc.get_id() == 'gcc' ? ['-flinker-output=nolto-rel'] : [],
    '-Wl,--whole-archive', '@INPUT@', '-o', '@OUTPUT@',
  ],
)
sealed = custom_target(
  input: merged,
  output: 'neap.o',
  command: [find_program('objcopy', 'llvm-objcopy'), '--localize-hidden', '@INPUT@', '@OUTPUT@'],
)
libneap_static = static_library('neap', sealed, install: true)

neap_static = declare_dependency(
  link_with: libneap_static,
  include_directories: public_include,
  dependencies: library_dependencies,
)
# The first also answers a dependency('neap') that does not say which.
foreach is_static : get_option('default_library') == 'static' ? [true, false] : [false, true]
  meson.override_dependency('neap', is_static ? neap_static : neap, static: is_static)
endforeach

import('pkgconfig').generate(
  libneap,
  description: 'Trains neural networks in a fixed number of bytes',
  libraries: libm,
  libraries_private: library_dependencies,
)

# library_dependencies, as CMake links them.
static_needs = ['m', 'dl', 'csv', 'exif', 'jansson', 'jpeg', 'pcre2-8', 'spng', 'utf8proc', 'z']
dnnl = onednn_folder == '' ? 'dnnl' : onednn_library_folder / 'libdnnl.so'
foreach item, needed : {'-fopenmp': openmp, dnnl: onednn}
  static_needs += needed.found() ? [item] : []
endforeach

cmake_values = {
  'INCLUDEDIR': get_option('includedir'),
  'LIBDIR': get_option('libdir'),
  'BINDIR': get_option('bindir'),
  'VERSION': meson.project_version(),
  'MAJOR': meson.project_version().split('.')[0],
  'STATIC_NEEDS': ';'.join(static_needs),
}
import('cmake').configure_package_config_file(
  name: 'neap', input: 'neapConfig.cmake.in', configuration: cmake_values,
)
# The module's own version file would need CMake to be installed.
configure_file(
  input: 'neapConfigVersion.cmake.in',
  output: '@BASENAME@',
  configuration: cmake_values,
  install_dir: get_option('libdir') / 'cmake/neap',
  install_tag: 'devel',
)

install_data('../LICENSE', install_dir: get_option('datadir') / 'doc/neap', install_tag: 'doc')
