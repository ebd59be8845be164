fixture = static_library('fixture', 'fixture.c', dependencies: test_deps)
fixture_dep = declare_dependency(link_with: fixture, dependencies: test_deps)

foreach name : ['arguments', 'backing', 'remote', 'turns']
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: fixture_dep),
    suite: 'lib')
endforeach

foreach name : ['process', 'reading', 'stress', 'writing']
  program = executable('test_' + name, 'test_' + name + '.c', dependencies: fixture_dep)
  foreach io_engine : ['uring', 'threads']
    test(name + '-' + io_engine, program, args: io_engine, suite: 'lib', timeout: 120)
  endforeach
endforeach
