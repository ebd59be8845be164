foreach name : ['cmocka', 'fuse3', 'libseccomp', 'sqlite3']
  if not dependency(name, required: false).found()
    message('The tests are not built, since they need ' + name)
    subdir_done()
  endif
endforeach

test_deps = [engine_dep, dependency('cmocka')]

subdir('endurance')
subdir('lib')
subdir('map')
subdir('remote')
subdir('run')
subdir('sim')
subdir('unit')

test('tree', executable('test_tree', 'test_tree.c', dependencies: fixture_dep), suite: 'lib')
test('auto', executable('test_auto', 'test_auto.c', dependencies: fixture_dep,
  link_args: '-Wl,--wrap=fopen64'), suite: 'lib')
test('cgroup', executable('test_cgroup', 'test_cgroup.c', dependencies: fixture_dep,
  link_args: '-Wl,--wrap=fopen64'), suite: 'lib')

# They build themselves, with sanitizers of their own, so one build's tests are enough.
if get_option('b_sanitize').contains('address')
  test('fuzz', find_program('fuzz/run'), suite: 'fuzz', timeout: 120,
    args: [meson.current_build_dir() / 'fuzz', '-seed=1', '-runs=1000'])
endif
