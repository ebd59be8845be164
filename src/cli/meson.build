command_sources += files(
  'client.c', 'ctl.c', 'main.c', 'mount.c', 'paths.c', 'preloadable.c', 'program.c', 'run.c',
  'sample.c', 'stat.c', 'stat_curve.c', 'top.c', 'umount.c', 'umount_helper.c',
  'progress.c', 'warm.c',
)
