install_headers('neap.h')
install_subdir('neap', install_dir: get_option('includedir'))
