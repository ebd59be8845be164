engine_sources += files('curve.c', 'ghosts.c', 'policy.c')
