engine_sources += files('options.c', 'table.c')
