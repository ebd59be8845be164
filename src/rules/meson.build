command_sources += files('explain.c', 'pattern.c', 'rules.c')
