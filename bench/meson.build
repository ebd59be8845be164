# scripts/bench builds and runs these.
bench_common = declare_dependency(
  link_with: static_library('bench-common', 'common.c', dependencies: vmio_dep),
  include_directories: include_directories('.'),
  dependencies: [vmio_dep, dependency('threads')],
)

executable('io-driver',
  'driver/job.c', 'driver/main.c', 'driver/pattern.c', 'driver/workloads.c',
  dependencies: bench_common,
)
executable('replay', 'replay.c', dependencies: engine_dep)
executable('memory-server', 'memory_server.c', dependencies: [bench_common, dependency('fuse3')])
executable('walker', 'walker.c', dependencies: bench_common)
executable('inn-history', 'inn_history.c',
  dependencies: [bench_common, meson.get_compiler('c').find_library('dl')])

executable('map-driver', 'mapping/touch.c', 'driver/job.c', 'driver/pattern.c',
  dependencies: bench_common)
executable('history', 'mapping/history.c', dependencies: bench_common)
executable('map-designs', 'mapping/designs.c', dependencies: [bench_common, engine_dep])
executable('slow-store', '../tests/remote/slow_store.c', dependencies: dependency('fuse3'))
executable('scale', 'scale.c', dependencies: bench_common)
executable('lock', 'lock.c', 'common.c', dependencies: [engine_dep, dependency('threads')],
  link_args: '-Wl,--wrap=pthread_mutex_lock,--wrap=pthread_mutex_unlock,--wrap=sleep_on')
executable('epochs', 'epochs.c', 'driver/pattern.c',
  dependencies: [bench_common, meson.get_compiler('c').find_library('m')])
