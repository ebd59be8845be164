engine_sources += files(
  'all_files.c', 'flusher.c', 'pace.c', 'recover.c', 'request.c', 'sweep.c', 'sync.c',
)
