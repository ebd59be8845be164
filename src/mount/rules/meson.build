command_sources += files('apply.c', 'walk.c', 'warm.c')
