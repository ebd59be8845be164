foreach name : ['curve', 'headroom', 'heuristics', 'sets']
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: test_deps),
    suite: 'unit')
endforeach

if get_option('command')
  test('job',
    executable('test_job', 'test_job.c', '../../src/job/budget.c', '../../src/job/catalog.c',
      '../../src/job/chunks.c', '../../src/run/channel.c', dependencies: [test_deps, command_needs]),
    suite: 'unit')
  test('rules-syntax',
    executable('test_rules_syntax', 'test_rules_syntax.c',
      '../../src/rules/rules.c', '../../src/rules/pattern.c', '../../src/control/mount_table.c',
      dependencies: [test_deps, command_needs]),
    suite: 'unit')
endif
