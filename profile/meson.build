library_sources += files(
  'profile.c',
  'tables.c',
  'trace.c',
  'views.c',
)
