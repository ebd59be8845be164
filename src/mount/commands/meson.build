command_sources += files(
  'activity.c', 'dispatch.c', 'estimate.c', 'explain.c', 'per_file.c', 'server.c', 'settings.c',
  'warm_files.c',
)
