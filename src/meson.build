engine_sources = []
command_sources = []
foreach folder : [
  'util', 'io', 'options', 'policy', 'cache', 'tier', 'file', 'meta', 'map', 'engine', 'lib',
  'run', 'control', 'rules', 'job', 'mount', 'cli',
]
  subdir(folder)
endforeach

engine_needs = [dependency('liburing', version: '>= 2.3'), dependency('threads')]
xxhash_header = dependency('libxxhash').partial_dependency(compile_args: true, includes: true)
private_headers = [public_headers, include_directories('.')]

engine = static_library('vmio-engine', engine_sources,
  include_directories: private_headers,
  dependencies: [engine_needs, xxhash_header],
  gnu_symbol_visibility: 'hidden',
  pic: true,
)

# For the command and the tests, which may see inside.
engine_dep = declare_dependency(
  link_with: engine, include_directories: private_headers, dependencies: engine_needs)

# Never unloaded: a thread's exit runs code of ours.
libvmio = shared_library('vmio',
  link_whole: engine,
  dependencies: engine_needs,
  link_args: ['-Wl,-z,nodelete', '-Wl,--version-script=' + meson.current_source_dir() / 'lib/libvmio.map'],
  link_depends: 'lib/libvmio.map',
  version: meson.project_version(),
  soversion: 0,
  install: true,
)

# Visibility does not count between the members of an archive. So the engine becomes one object,
# whose inner names can be made local, and cannot collide with a program's.
joined_engine = custom_target(input: engine, output: 'joined.o',
  command: [find_program('ld'), '-r', '--whole-archive', '@INPUT@', '-o', '@OUTPUT@'])
sealed_engine = custom_target(input: joined_engine, output: 'vmio.o',
  command: [find_program('objcopy'), '--localize-hidden', '@INPUT@', '@OUTPUT@'])
static_library('vmio', sealed_engine, install: true)

install_headers('../include/vmio.h')
import('pkgconfig').generate(libvmio,
  description: 'A page cache that its user controls',
  libraries_private: engine_needs,
)
vmio_dep = declare_dependency(link_with: libvmio, include_directories: public_headers)

if not get_option('command')
  subdir_done()
endif

command_needs = [
  dependency('fuse3', version: '>= 3.14'), dependency('jansson'), dependency('libbsd'),
  dependency('libcap'), dependency('libelf'), dependency('mount'), dependency('libxxhash'),
  dependency('ncursesw'),
]

preload_directory = get_option('prefix') / get_option('libdir') / 'vmio'
# It needs only the C library. It binds at once, since a hook may run in a signal handler.
preload = shared_module('vmio-run', preload_sources,
  include_directories: private_headers,
  dependencies: dependency('libxxhash').partial_dependency(compile_args: true, includes: true),
  link_args: ['-Wl,-z,nodelete', '-Wl,-z,now'],
  gnu_symbol_visibility: 'hidden',
  install: true,
  install_dir: preload_directory,
)

vmio_command = executable('vmio', command_sources,
  c_args: '-DVMIO_PRELOAD_DIRECTORY="@0@"'.format(preload_directory),
  dependencies: [engine_dep, command_needs],
  install: true,
)
