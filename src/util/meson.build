engine_sources += files('error.c', 'machine.c', 'path.c', 'region.c', 'treap.c', 'units.c')
command_sources += files('log.c')
