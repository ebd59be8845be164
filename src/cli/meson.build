command_sources += files(
  'client.c', 'ctl.c', 'main.c', 'mount.c', 'paths.c', 'preloadable.c', 'program.c', 'run.c', 'run_environment.c', 'run_member.c', 'run_reporter.c',
  'sample.c', 'stat.c', 'stat_curve.c', 'top.c', 'umount.c', 'umount_helper.c',
  'progress.c', 'warm.c',
)
command_sources += files('answer.c', 'rules.c', 'stat_metrics.c', 'stat_wakeups.c')
