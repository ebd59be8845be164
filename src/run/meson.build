command_sources += files('channel.c')
preload_sources = files(
  'attach.c', 'audit.c', 'channel.c', 'descriptors.c', 'mappings.c', 'memory_calls.c',
  'open_calls.c', 'page_tables.c', 'process_calls.c', 'read_calls.c', 'scanner.c', 'selection.c',
  'stdio_calls.c',
)
