command_sources += files('daemon.c', 'failures.c', 'forced_unmount.c', 'guard.c', 'housekeeping.c')
