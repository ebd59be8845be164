test_deps = [engine_dep, dependency('cmocka')]

subdir('lib')
subdir('sim')
subdir('unit')
