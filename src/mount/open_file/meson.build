command_sources += files('open_file.c', 'ordinary.c')
