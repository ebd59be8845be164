command_sources += files('daemon.c', 'forced_unmount.c', 'guard.c', 'housekeeping.c')
