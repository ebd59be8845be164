command_sources += files(
  'credentials.c', 'request.c', 'retry.c', 'session.c', 'signals.c', 'watchdog.c', 'workers.c',
)
