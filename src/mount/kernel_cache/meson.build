command_sources += files(
  'append.c', 'changes.c', 'direct_write.c', 'front.c', 'growth.c', 'inode.c', 'notify.c', 'poll.c',
  'prune.c', 'quiesce.c', 'unopened.c',
)
