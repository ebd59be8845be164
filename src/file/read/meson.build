engine_sources += files('fetch.c', 'load.c', 'read.c', 'readahead.c', 'streams.c')
