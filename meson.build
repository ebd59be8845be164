project('vmio', 'c',
  version: '0.2.0',
  license: 'MIT',
  meson_version: '>= 1.0',
  default_options: ['c_std=gnu11', 'warning_level=2', 'buildtype=debugoptimized', 'b_ndebug=true'],
)

cc = meson.get_compiler('c')

if not cc.has_header_symbol('features.h', '__GLIBC__') or cc.compute_int(
    '__GLIBC_PREREQ(2, 36)', low: 0, high: 1, prefix: '#include <features.h>') == 0
  error('vmio needs the GNU C library, version 2.36 or later')
endif
if cc.compute_int('LINUX_VERSION_CODE >= KERNEL_VERSION(6, 1, 0)', low: 0, high: 1,
    prefix: '#include <linux/version.h>') == 0
  error('vmio needs Linux 6.1 or later, and its headers')
endif

add_project_arguments('-D_GNU_SOURCE', '-DVMIO_VERSION="@0@"'.format(meson.project_version()),
  language: 'c')
add_project_arguments(cc.get_supported_arguments(
  '-Wconversion', '-Wshadow', '-Wformat=2', '-Wmissing-prototypes', '-Wstrict-prototypes',
  '-Wundef', '-Wvla', '-Wno-missing-field-initializers', '-Wno-unused-parameter',
  '-Wno-format-truncation', '-fno-semantic-interposition',
), language: 'c')

public_headers = include_directories('include')

subdir('src')
subdir('examples')
if get_option('command')
  subdir('man')
  subdir('system')
endif
if get_option('tests')
  subdir('tests')
endif
if get_option('command') and get_option('benchmarks')
  subdir('bench')
endif
