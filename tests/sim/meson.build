# The simulation steps in at link time, so the engine has no hooks for it.
sim_link_args = []
foreach function : ['malloc', 'heap_alloc', 'pthread_mutex_lock', 'pthread_mutex_unlock',
    'cache_sleep', 'cache_sleep_until', 'cache_wake', 'sleep_lock', 'sleep_unlock']
  sim_link_args += '-Wl,--wrap=' + function
endforeach

sim_world = static_library('sim-world',
  'disk.c', 'faults.c', 'invariants.c', 'model.c', 'operations.c', 'scheduler.c',
  'tier_disk.c', 'world.c',
  dependencies: test_deps,
)
sim_runs = {'none': 150, 'thread': 10}.get(get_option('b_sanitize'), 40)

foreach name : ['random', 'scripted', 'tier']
  test('sim-' + name,
    executable('test_' + name, 'test_' + name + '.c',
      c_args: '-DDEFAULT_RUNS=@0@'.format(sim_runs),
      link_whole: sim_world,
      link_args: sim_link_args,
      dependencies: test_deps,
    ),
    suite: 'sim',
    timeout: 300,
  )
endforeach
