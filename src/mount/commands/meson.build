command_sources += files('activity.c', 'dispatch.c', 'per_file.c', 'server.c', 'warm_files.c')
