engine_sources += files('curve.c', 'curve_models.c', 'ghosts.c', 'policy.c')
