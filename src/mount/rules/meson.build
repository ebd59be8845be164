command_sources += files('apply.c', 'conflicts.c', 'ends.c', 'new_files.c', 'walk.c', 'warm.c')
