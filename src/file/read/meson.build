engine_sources += files(
  'chain.c', 'depth.c', 'fetch.c', 'load.c', 'read.c', 'readahead.c', 'streams.c',
  'tier_advice.c', 'tier_copy.c', 'tiered.c',
)
