engine_sources = files(
  'auto.c', 'engine.c',
  'io/linux.c', 'io/pool.c', 'io/queue.c', 'io/same_inode.c', 'io/transfer.c', 'io/uring.c', 'io/userfault.c',
  'core/arena.c', 'core/budget.c', 'core/cache.c', 'core/curve.c', 'core/error.c', 'core/ghosts.c',
  'core/governor.c', 'core/heap.c', 'core/index.c', 'core/machine.c', 'core/names.c',
  'core/options.c', 'core/policy.c', 'core/region.c', 'core/tally.c', 'core/treap.c',
  'core/units.c',
  'file/advice.c', 'file/bitset.c', 'file/device.c', 'file/dirty.c', 'file/fetch.c', 'file/file.c',
  'file/files.c', 'file/flusher.c', 'file/handle.c', 'file/home.c', 'file/load.c', 'file/pace.c',
  'file/pages.c', 'file/ranges.c', 'file/read.c', 'file/readahead.c', 'file/resize.c',
  'file/store.c', 'file/streams.c', 'file/sync.c', 'file/write.c', 'file/writeback.c',
  'file/writes.c', 'file/discard.c', 'file/partial.c', 'file/reconnect.c', 'file/record.c',
  'file/reserve.c',
  'map/fault.c', 'map/fill.c', 'map/huge.c', 'map/map.c', 'map/recall.c', 'map/repair.c',
  'map/space.c', 'map/stream.c',
  'meta/change.c', 'meta/describe.c', 'meta/descriptor.c', 'meta/directory.c', 'meta/entries.c',
  'meta/extras.c', 'meta/identity.c', 'meta/inode.c', 'meta/listing.c', 'meta/lookup.c',
  'meta/node.c', 'meta/path.c', 'meta/prefetch.c', 'meta/scout.c', 'meta/tree.c', 'meta/watch.c',
  'meta/aliases.c', 'meta/offline.c', 'meta/letter_case.c', 'meta/reconnect.c', 'meta/volume.c',
  'lib/cache.c', 'lib/data.c', 'lib/file.c', 'lib/map.c', 'lib/tree.c',
)
engine_needs = [dependency('liburing', version: '>= 2.3'), dependency('threads')]
private_headers = [public_headers, include_directories('.')]

engine = static_library('vmio-engine', engine_sources,
  include_directories: private_headers,
  dependencies: engine_needs,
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
  link_args: ['-Wl,-z,nodelete', '-Wl,--version-script=' + meson.current_source_dir() / 'libvmio.map'],
  link_depends: 'libvmio.map',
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
engine_calls = ['mmap64', 'mremap', 'munmap', 'mprotect', 'madvise', 'mlock2', 'munlock', 'mincore']
preload_link_args = ['-Wl,-z,nodelete', '-Wl,--exclude-libs,ALL']
foreach call : engine_calls
  preload_link_args += '-Wl,--wrap=' + call
endforeach
preload = shared_module('vmio-run',
  'run/kernel.c', 'run/memory_calls.c', 'run/output_calls.c', 'run/ranges.c', 'run/report.c',
  'run/service.c',
  dependencies: engine_dep,
  link_args: preload_link_args,
  gnu_symbol_visibility: 'hidden',
  install: true,
  install_dir: preload_directory,
)

vmio_command = executable('vmio',
  'mount/activity.c', 'mount/attributes.c', 'mount/by_hand.c', 'mount/caller.c', 'mount/changes.c',
  'mount/control.c', 'mount/daemon.c', 'mount/data.c', 'mount/directories.c', 'mount/fastmap.c',
  'mount/front.c', 'mount/growth.c', 'mount/guard.c', 'mount/inodes.c', 'mount/log.c',
  'mount/names.c', 'mount/notifier.c', 'mount/notify.c', 'mount/opens.c', 'mount/protocol.c',
  'mount/prune.c', 'mount/quiesce.c', 'mount/rules.c', 'mount/session.c', 'mount/signals.c',
  'mount/stalls.c', 'mount/state.c', 'mount/steer.c', 'mount/table.c', 'mount/utab.c',
  'mount/chores.c', 'mount/direct_write.c', 'mount/file_data.c', 'mount/force.c', 'mount/offline.c',
  'mount/retry.c', 'mount/second_try.c', 'mount/verbs.c', 'mount/walk.c', 'mount/workers.c',
  'cli/client.c', 'cli/ctl.c', 'cli/curve.c', 'cli/main.c', 'cli/mount.c', 'cli/paths.c',
  'cli/preloadable.c', 'cli/program.c', 'cli/run.c', 'cli/sample.c', 'cli/stat.c', 'cli/top.c',
  'cli/umount.c', 'cli/umount_helper.c',
  c_args: '-DVMIO_PRELOAD_DIRECTORY="@0@"'.format(preload_directory),
  dependencies: [engine_dep, command_needs],
  install: true,
)
