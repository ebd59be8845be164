command_sources += files('mount_table.c', 'protocol.c', 'utab.c')
