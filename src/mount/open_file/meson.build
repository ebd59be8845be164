command_sources += files('implicit.c', 'open_file.c', 'ordinary.c')
