engine_sources += files(
  'directory.c', 'extents.c', 'fill.c', 'format.c', 'names.c', 'read.c', 'record.c', 'space.c',
  'tier.c',
)
