engine_sources += files('changes.c', 'format.c', 'recall.c', 'source.c', 'store.c')
