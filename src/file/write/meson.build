engine_sources += files(
  'dirty.c', 'discard.c', 'partial.c', 'reserve.c', 'resize.c', 'state.c', 'write.c',
)
