engine_sources = files(
  'util/error.c', 'util/machine.c', 'util/path.c', 'util/region.c', 'util/treap.c', 'util/units.c',
  'io/linux.c', 'io/pool.c', 'io/queue.c', 'io/same_inode.c', 'io/sleep.c', 'io/transfer.c',
  'io/uring.c', 'io/userfault.c',
  'options/options.c', 'options/table.c',
  'policy/curve.c', 'policy/ghosts.c', 'policy/policy.c',
  'cache/arena.c', 'cache/bitset.c', 'cache/budget.c', 'cache/cache.c', 'cache/heap.c',
  'cache/index.c', 'cache/ranges.c', 'cache/tally.c',
  'file/advice.c', 'file/backing.c', 'file/by_inode.c', 'file/deleted.c', 'file/device.c',
  'file/files.c', 'file/handle.c', 'file/mapped.c', 'file/pages.c', 'file/record.c',
  'file/reopen.c', 'file/revalidate.c',
  'file/read/fetch.c', 'file/read/load.c', 'file/read/read.c', 'file/read/readahead.c',
  'file/read/streams.c',
  'file/write/dirty.c', 'file/write/discard.c', 'file/write/partial.c', 'file/write/reserve.c',
  'file/write/resize.c', 'file/write/state.c', 'file/write/write.c',
  'file/writeback/all_files.c', 'file/writeback/flusher.c', 'file/writeback/pace.c',
  'file/writeback/request.c', 'file/writeback/sweep.c', 'file/writeback/sync.c',
  'meta/describe.c', 'meta/descriptor.c', 'meta/in_use.c', 'meta/name_calls.c', 'meta/node.c',
  'meta/node_access.c', 'meta/node_calls.c', 'meta/path.c', 'meta/reconnect.c', 'meta/tree.c',
  'meta/directory/directory.c', 'meta/directory/entries.c', 'meta/directory/extras.c',
  'meta/directory/list_ahead.c', 'meta/directory/listing.c', 'meta/directory/lookup.c',
  'meta/directory/stat_ahead.c', 'meta/directory/watch.c',
  'meta/identity/aliases.c', 'meta/identity/identity.c', 'meta/identity/letter_case.c',
  'meta/identity/volume.c',
  'map/fault.c', 'map/fill.c', 'map/huge.c', 'map/mapping.c', 'map/repair.c', 'map/space.c',
  'map/stream.c', 'map/unmap.c',
  'engine/auto_budget.c', 'engine/engine.c', 'engine/headroom.c', 'engine/values.c',
  'lib/caches.c', 'lib/data.c', 'lib/files.c', 'lib/mmap.c', 'lib/trees.c',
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
engine_calls = ['mmap64', 'mremap', 'munmap', 'mprotect', 'madvise', 'mlock2', 'munlock', 'mincore']
preload_link_args = ['-Wl,-z,nodelete', '-Wl,--exclude-libs,ALL']
foreach call : engine_calls
  preload_link_args += '-Wl,--wrap=' + call
endforeach
preload = shared_module('vmio-run',
  'run/kernel.c', 'run/memory_calls.c', 'run/output_calls.c', 'run/served.c', 'run/report.c',
  'run/service.c',
  dependencies: engine_dep,
  link_args: preload_link_args,
  gnu_symbol_visibility: 'hidden',
  install: true,
  install_dir: preload_directory,
)

vmio_command = executable('vmio',
  'util/log.c',
  'control/mount_table.c', 'control/protocol.c', 'control/utab.c',
  'rules/rules.c',
  'mount/mount.c',
  'mount/commands/activity.c', 'mount/commands/dispatch.c', 'mount/commands/per_file.c',
  'mount/commands/server.c',
  'mount/daemon/daemon.c', 'mount/daemon/forced_unmount.c', 'mount/daemon/guard.c',
  'mount/daemon/housekeeping.c',
  'mount/fastmap/fastmap.c', 'mount/fastmap/memory.c',
  'mount/fuse/credentials.c', 'mount/fuse/request.c', 'mount/fuse/retry.c', 'mount/fuse/session.c',
  'mount/fuse/signals.c', 'mount/fuse/watchdog.c', 'mount/fuse/workers.c',
  'mount/kernel_cache/changes.c', 'mount/kernel_cache/direct_write.c', 'mount/kernel_cache/front.c',
  'mount/kernel_cache/growth.c', 'mount/kernel_cache/inode.c', 'mount/kernel_cache/notify.c',
  'mount/kernel_cache/poll.c', 'mount/kernel_cache/prune.c', 'mount/kernel_cache/quiesce.c',
  'mount/open_file/open_file.c', 'mount/open_file/ordinary.c',
  'mount/ops/attributes.c', 'mount/ops/directories.c', 'mount/ops/estale.c', 'mount/ops/io.c',
  'mount/ops/names.c', 'mount/ops/offline.c', 'mount/ops/open.c', 'mount/ops/xattrs.c',
  'mount/restart/restore.c', 'mount/restart/save.c', 'mount/restart/state_file.c',
  'mount/rules/apply.c', 'mount/rules/walk.c', 'mount/rules/warm.c',
  'cli/client.c', 'cli/ctl.c', 'cli/main.c', 'cli/mount.c', 'cli/paths.c', 'cli/preloadable.c',
  'cli/program.c', 'cli/run.c', 'cli/sample.c', 'cli/stat.c', 'cli/stat_curve.c', 'cli/top.c',
  'cli/umount.c', 'cli/umount_helper.c',
  c_args: '-DVMIO_PRELOAD_DIRECTORY="@0@"'.format(preload_directory),
  dependencies: [engine_dep, command_needs],
  install: true,
)
