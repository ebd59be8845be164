slow_store = executable('slow-store', 'slow_store.c', dependencies: dependency('fuse3'))
foreach name : ['count_locks', 'fail_nth', 'gate', 'shortage']
  shared_module(name, name + '.c', name_prefix: '', override_options: ['b_sanitize=none'])
endforeach
