engine_sources += files(
  'advice.c', 'backing.c', 'by_inode.c', 'deleted.c', 'device.c', 'files.c', 'handle.c', 'lazy.c',
  'mapped.c', 'page_ranges.c', 'pages.c', 'record.c', 'reopen.c', 'revalidate.c',
)
subdir('read')
subdir('write')
subdir('writeback')
