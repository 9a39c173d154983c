project(
  'neap', 'c',
  version: '1.1.0',
  license: 'MIT',
  meson_version: '>=1.0.1',
  default_options: ['c_std=c11', 'buildtype=release', 'warning_level=3', 'pkgconfig.relocatable=true'],
)

cc = meson.get_compiler('c')

# Exactness needs arithmetic that is the same wherever a loop is inlined or vectorised, so the
# compiler may not fuse multiplies and adds; kernels ask for that by name. Integer tensors wrap.
arithmetic_args = ['-ffp-contract=off', '-fno-math-errno', '-fwrapv']
add_project_arguments(
  '-D_GNU_SOURCE',
  arithmetic_args,
  cc.get_supported_arguments(
    '-Wshadow', '-Wstrict-prototypes', '-Wmissing-prototypes', '-Wvla', '-Wundef',
    '-Wno-unused-parameter',
  ),
  language: 'c',
)

public_include = include_directories('include')
private_include = include_directories('.', 'include')
libm = cc.find_library('m')

# Each folder adds to these.
library_sources = []
library_dependencies = [libm]
library_parts = []
library_args = []

subdir('include')
subdir('backends')
subdir('runtime')
subdir('tensor')
subdir('autodiff')
subdir('layers')
subdir('reversible')
subdir('budget')
subdir('capture')
subdir('optim')
subdir('distributed')
subdir('context')
subdir('io')
subdir('data')
subdir('profile')
subdir('train')
subdir('models')
subdir('selftest')

libneap = shared_library(
  'neap',
  library_sources,
  c_args: library_args,
  include_directories: private_include,
  dependencies: library_dependencies,
  link_whole: library_parts,
  gnu_symbol_visibility: 'hidden',
  version: meson.project_version(),
  install: true,
  install_rpath: onednn_library_folder,
)
neap = declare_dependency(link_with: libneap, include_directories: public_include, dependencies: libm)

# Here, because libneap looks for plug-ins in its own folder.
if mpi.found()
  mpi_plugin = shared_module(
    'neap-mpi',
    mpi_plugin_sources,
    include_directories: private_include,
    dependencies: mpi,
    gnu_symbol_visibility: 'hidden',
    install: true,
  )
endif
if have_cuda
  cuda_plugin = custom_target(
    input: cuda_objects,
    output: 'libneap-cuda.so',
    command: [nvcc, nvcc_args, '@INPUT@', nvcc_link_args, '-o', '@OUTPUT@'],
    install: true,
    install_dir: get_option('libdir'),
  )
endif

subdir('packaging')
subdir('cli')
if not meson.is_subproject()
  subdir('examples')
  subdir('bench')
  subdir('tests')
endif
