test_deps = [engine_dep, dependency('cmocka')]

subdir('sim')
