engine_sources += files('caches.c', 'data.c', 'files.c', 'mmap.c', 'trees.c')
