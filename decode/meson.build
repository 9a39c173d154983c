library_sources += files('beams.c', 'choose.c', 'decode.c')
