engine_sources += files(
  'admission.c', 'directory.c', 'extents.c', 'fill.c', 'format.c', 'listings.c', 'names.c',
  'read.c', 'record.c', 'space.c', 'tier.c',
)
