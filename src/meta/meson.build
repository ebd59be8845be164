engine_sources += files(
  'describe.c', 'descriptor.c', 'in_use.c', 'lazy_open.c', 'name_calls.c', 'node.c',
  'node_access.c', 'node_calls.c', 'path.c', 'reconnect.c', 'refresh.c', 'report.c', 'space.c',
  'tree.c',
)
subdir('directory')
subdir('identity')
subdir('stored')
