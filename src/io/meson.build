engine_sources += files(
  'linux.c', 'pool.c', 'queue.c', 'same_inode.c', 'sleep.c', 'transfer.c', 'uring.c', 'userfault.c',
)
