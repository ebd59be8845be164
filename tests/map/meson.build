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

failable = []
foreach function : ['malloc', 'memfd_create', 'mmap64', 'mremap', 'mprotect', 'madvise', 'ioctl']
  failable += '-Wl,--wrap=' + function
endforeach
program = executable('test_failures', 'test_failures.c',
  link_with: mapping_fixture, link_args: failable, dependencies: [fixture_dep, seccomp])
# TSan takes the mmap that resets a range after a failure for a write that races with the touch.
foreach rights : get_option('b_sanitize') == 'thread' ? ['forbidden'] : ['ordinary', 'forbidden']
  test('failures-' + rights, program, args: rights, suite: 'map', timeout: 120)
endforeach

test('old-kernel',
  executable('test_old_kernel', 'test_old_kernel.c', dependencies: [fixture_dep, seccomp]),
  suite: 'map')

# Runs a command with system calls forbidden, as a container's profile does.
forbid = executable('forbid', 'forbid.c', dependencies: seccomp)
