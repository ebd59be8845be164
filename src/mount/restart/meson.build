command_sources += files('restore.c', 'save.c', 'state_file.c')
