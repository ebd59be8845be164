engine_sources += files('aliases.c', 'identity.c', 'letter_case.c', 'volume.c')
