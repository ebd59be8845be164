engine_sources += files('auto_budget.c', 'engine.c', 'headroom.c', 'values.c')
