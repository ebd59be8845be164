engine_sources += files(
  'fault.c', 'fill.c', 'huge.c', 'mapping.c', 'repair.c', 'space.c', 'stream.c', 'unmap.c',
)
