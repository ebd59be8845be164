command_sources += files('fastmap.c', 'memory.c')
