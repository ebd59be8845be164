engine_sources += files(
  'directory.c', 'extents.c', 'fill.c', 'format.c', 'listings.c', 'names.c', 'read.c', 'record.c',
  'space.c', 'tier.c',
)
