test_deps = [engine_dep, dependency('cmocka')]

subdir('lib')
subdir('map')
subdir('sim')
subdir('unit')
