command_sources += files('rules.c')
