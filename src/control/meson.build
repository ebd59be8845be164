command_sources += files('mount_table.c', 'protocol.c', 'server.c', 'utab.c')
