seccomp = dependency('libseccomp')
mapping_fixture = static_library('mapping-fixture', 'mapped.c', 'rights.c',
  dependencies: [fixture_dep, seccomp])

foreach name : ['mapping', 'mapping_model']
  program = executable('test_' + name, 'test_' + name + '.c',
    c_args: '-DIS_SANITIZED=@0@'.format((get_option('b_sanitize') != 'none').to_int()),
    link_with: mapping_fixture, dependencies: [fixture_dep, seccomp])
  foreach rights : ['privileged', 'ordinary', 'forbidden']
    test(name + '-' + rights, program, args: rights, suite: 'map', timeout: 120)
  endforeach
endforeach

test('old-kernel',
  executable('test_old_kernel', 'test_old_kernel.c', dependencies: [fixture_dep, seccomp]),
  suite: 'map')

# Runs a command with system calls forbidden, as a container's profile does.
forbid = executable('forbid', 'forbid.c', dependencies: seccomp)
