command_sources += files('activity.c', 'dispatch.c', 'per_file.c', 'server.c')
command_sources += files('estimate.c', 'explain.c', 'settings.c')
