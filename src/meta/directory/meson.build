engine_sources += files(
  'directory.c', 'entries.c', 'extras.c', 'list_ahead.c', 'listing.c', 'lookup.c', 'refill.c', 'stat_ahead.c',
  'watch.c',
)
