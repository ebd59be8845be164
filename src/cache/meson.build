engine_sources += files(
  'arena.c', 'bitset.c', 'budget.c', 'cache.c', 'heap.c', 'index.c', 'ranges.c', 'tally.c', 'turn.c',
)
