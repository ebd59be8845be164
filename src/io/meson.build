engine_sources += files(
  'fuse_type.c', 'linux.c', 'pool.c', 'queue.c', 'same_inode.c', 'sleep.c', 'transfer.c', 'uring.c',
  'userfault.c',
)
