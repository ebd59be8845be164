foreach name : ['governor', 'heuristics', 'sets']
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: test_deps),
    suite: 'unit')
endforeach
