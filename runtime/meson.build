library_sources += files(
  'context.c',
  'dtype.c',
  'error.c',
  'frame.c',
  'hash.c',
  'launch.c',
  'observer.c',
  'options.c',
  'sync.c',
  'undo.c',
  'devices/devices.c',
  'devices/plugin.c',
  'devices/plugin_path.c',
  'memory/arena.c',
  'memory/buffer.c',
  'memory/guard.c',
  'memory/loan.c',
  'paging/bookmark.c',
  'paging/home.c',
  'paging/mover.c',
  'paging/pager.c',
  'paging/source.c',
  'paging/store.c',
)

library_dependencies += [dependency('dl'), dependency('threads')]

installation = configuration_data()
installation.set_quoted('INSTALLED_LIBRARY_FOLDER', get_option('prefix') / get_option('libdir'))
configure_file(output: 'installation.h', configuration: installation)

# It is compiled in, so programs do not link it.
library_dependencies += dependency('libxxhash').partial_dependency(compile_args: true)
