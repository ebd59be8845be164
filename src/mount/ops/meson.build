command_sources += files(
  'attributes.c', 'directories.c', 'estale.c', 'io.c', 'names.c', 'offline.c', 'open.c', 'xattrs.c',
)
