install_headers('neap.h')
install_subdir('neap', install_dir: get_option('includedir'))

# The headers state the version too, so that they need nothing generated. This reads their text,
# since a build folder would remember the compiler's answer from before an upgrade.
version = meson.project_version()
numbers = version.split('.')
stated = {'MAJOR': numbers[0], 'MINOR': numbers[1], 'PATCH': numbers[2], 'TEXT': '"' + version + '"'}
base_header = import('fs').read('neap/base.h')
foreach part, value : stated
  assert(base_header.contains('#define NEAP_VERSION_@0@ @1@\n'.format(part, value)),
         'include/neap/base.h does not state version ' + version)
endforeach
