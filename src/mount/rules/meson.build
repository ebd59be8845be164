command_sources += files('apply.c', 'conflicts.c', 'ends.c', 'walk.c', 'warm.c')
