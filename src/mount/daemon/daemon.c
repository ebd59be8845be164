#include "mount/daemon/daemon.h"

#include <libgen.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <syslog.h>
#include <unistd.h>

#include "control/mount_table.h"
#include "control/utab.h"
#include "mount/commands/commands.h"
#include "mount/fastmap/fastmap.h"
#include "mount/kernel_cache/kernel_cache.h"
#include "mount/restart/state_file.h"
#include "mount/rules/apply.h"
#include "util/error.h"
#include "util/log.h"
#include "util/machine.h"
#include "util/path.h"
#include "util/units.h"

#define SESSION_ENDED SIGUSR1
#define GIVE_UP SIGUSR2 /* sent for "umount --force" */
#define RETRY_SECONDS 30

__attribute__((format(printf, 2, 0))) static void
log_for_libfuse(enum fuse_log_level level, const char *format, va_list arguments)
{
    char text[512];

    vsnprintf(text, sizeof text, format, arguments);
    text[strcspn(text, "\n")] = '\0';
    log_line((int)level, "%s", text);
}

static void prepare_process(sigset_t *awaited)
{
    struct rlimit descriptors;

    sigemptyset(awaited);
    for (const int *signal = (const int[]){SIGTERM, SIGINT, SIGHUP, SESSION_ENDED, GIVE_UP, 0};
         *signal; signal++)
        sigaddset(awaited, *signal);
    sigprocmask(SIG_BLOCK, awaited, NULL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);

    /* Each file that a program has open is one of ours. */
    if (getrlimit(RLIMIT_NOFILE, &descriptors) == 0) {
        descriptors.rlim_cur = descriptors.rlim_max;
        setrlimit(RLIMIT_NOFILE, &descriptors);
    }
    /* Where allowed: the kernel must not wait for our write-back to find us memory. */
    prctl(PR_SET_IO_FLUSHER, 1, 0, 0, 0);
    /* Keeps what malloc holds outside the budget small. */
    mallopt(M_ARENA_MAX, 2);
    mallopt(M_MMAP_THRESHOLD, 512 * KIB);
    mallopt(M_TRIM_THRESHOLD, MIB);
    fuse_set_log_func(log_for_libfuse);
}

static void warn_of_tier(const char *text)
{
    log_line(LOG_WARNING, "%s", text);
}

static int open_engine(struct mount *mount, struct mount_plan *plan)
{
    struct tree_observer observer = changes_observer(mount);

    observer.hides_source = path_within(plan->source, plan->mountpoint) != NULL;
    mount->system = linux_system;
    mount->system.thread_start = start_thread_as_self;
    int error = mount->acts_for_others ? prepare_to_act_for_others() : 0;
    if (error || (error = engine_create_for(&mount->system, &plan->options, plan->source,
                                            warn_of_tier, &mount->engine)))
        return error;

    mount->files = engine_files(mount->engine);
    error = engine_open_tree(mount->engine, plan->source, &plan->options, &observer, &mount->tree);
    if (error)
        return error;
    if (options_value(&plan->options, OPTION_SOURCE_MOUNTED, 0) &&
        !tree_is_mount_point(mount->tree))
        return fail(-ENODEV,
                    "nothing is mounted on the source %s, and source.mounted insists on that",
                    plan->source);

    struct node_attributes root;
    mount->root = inode_of(tree_root(mount->tree));
    mount->has_birth_times = node_stat(node_of(mount->root), &root) == 0 && root.birth_ns;
    mount->can_reconnect = tree_is_remote(mount->tree) && !observer.hides_source;
    mount->coherence = (enum coherence)options_value(&plan->options, OPTION_COHERENCE, 0);
    mount_read_options(mount);
    return 0;
}

/* A thread that logs may be one that the mount is waiting for. */
static int open_log(const char *path, const char *mountpoint)
{
    char copy[PATH_MAX];
    char canonical[PATH_MAX];

    if (!*path)
        return 0;
    snprintf(copy, sizeof copy, "%s", path);
    if ((realpath(path, canonical) || realpath(dirname(copy), canonical)) &&
        path_within(canonical, mountpoint))
        return fail(-EINVAL, "the log %s must lie outside the mount", path);
    return log_to_file(path);
}

/* Before the daemon leaves the terminal, so that the user hears of mistakes. */
static int start_rules(struct mount *mount, const char *state_path)
{
    struct rules *rules = settings_get_rules();

    glance_at_rules(mount, rules, log_warning, NULL);
    rules_put(rules);
    return apply_rules_start(mount, state_path);
}

static int start(struct mount *mount, struct mount_plan *plan)
{
    const struct options as_given = plan->options; /* the engine resolves "auto" */
    int error;

    activity_start();
    if ((error = state_check(plan->options.state, plan->mountpoint)) ||
        (error = open_log(plan->options.log, plan->mountpoint)) ||
        (error = open_engine(mount, plan)) || (error = estimate_start(mount)) ||
        (error = settings_start(mount, &as_given)) ||
        (error = session_mount(mount, plan->fuse_options)) || (error = guard_start(mount)) ||
        (error = start_rules(mount, plan->options.state)) || (error = commands_start(mount))) {
        if (mount->session)
            session_unmount(mount);
        return error;
    }
    if ((error = housekeeping_start(mount)) || (error = workers_start(mount))) {
        session_unmount(mount);
        return fail_errno(error, "cannot start the daemon's threads");
    }
    return 0;
}

int mount_sync(struct mount *mount)
{
    if (mount->can_reconnect && engine_get(mount->engine, MEMORY_DIRTY))
        tree_reconnect(mount->tree);
    if (workers_are_serving()) {
        front_collect_dirty(mount);
        workers_drain(mount);
        quiesce_await_end(mount);
    }
    int error = fastmap_commit_all(mount);
    error = files_sync(mount->files) ?: error;
    if (!error && workers_are_serving() && engine_get(mount->engine, OPTION_TIER_SIZE))
        tree_refill_kept(mount->tree, mount_reads_xattrs(mount));
    tree_flush_listings(mount->tree);
    return error;
}

static bool write_everything(struct mount *mount)
{
    if (mount_sync(mount) == 0)
        return true;
    if (files_report_failures(mount->files, log_failure, NULL) <= 0)
        log_line(LOG_ERR, "%s", last_error());
    return false;
}

static void reload(struct mount *mount, const char *log_path)
{
    if (open_log(log_path, mount->mountpoint))
        log_line(LOG_ERR, "%s", last_error());
    settings_reload(mount);
}

/* Returns when the mount has ended, or should. */
static int serve(struct mount *mount, const sigset_t *awaited, const char *log_path)
{
    for (;;) {
        int signal = sigwaitinfo(awaited, NULL);
        if (signal == GIVE_UP || workers_have_ended())
            return signal;
        if (signal == SIGHUP)
            reload(mount, log_path);
        if (signal < 0 || signal == SESSION_ENDED || signal == SIGHUP)
            continue;
        if (write_everything(mount))
            return signal;
        log_line(LOG_ERR,
                 "%s stays mounted, to keep that data; \"vmio umount --force\" gives it up",
                 mount->mountpoint);
    }
}

static void unmount_self(struct mount *mount)
{
    struct mount_entry entry;

    /* After a lazy unmount, the path and its marker may be another mount's. */
    if (find_mount(mount->mountpoint, &entry) == 0 && entry.device == mount->device)
        utab_remove_marker(mount->mountpoint);
    session_unmount(mount);
}

/* With the mount gone, this process has the only copy. It tries until it is told to stop. */
static bool finish_writing(struct mount *mount, const sigset_t *awaited, bool may_give_up)
{
    while (mount_sync(mount)) {
        bool has_files = files_report_unwritten(mount->files, log_failure, NULL) > 0;
        if (!has_files)
            log_line(LOG_ERR, "%s", last_error());
        if (may_give_up) {
            if (has_files)
                log_line(LOG_ERR, "that data is lost");
            return false;
        }
        log_line(LOG_ERR, "%s is unmounted; trying again until SIGTERM", mount->mountpoint);
        int signal = sigtimedwait(awaited, NULL, &(struct timespec){RETRY_SECONDS});
        may_give_up = signal > 0 && signal != SESSION_ENDED && signal != SIGHUP;
    }
    return true;
}

int daemon_run(struct mount_plan *plan, void (*on_mounted)(void))
{
    static struct mount mount;
    sigset_t awaited;

    mount = (struct mount){
        .source = plan->source,
        .mountpoint = plan->mountpoint,
        .owner = geteuid(),
        .ttl_ns = options_value(&plan->options, OPTION_TTL, 0) * NS_PER_MS,
        .has_front = options_value(&plan->options, OPTION_FRONT, 0),
        .is_read_only = options_value(&plan->options, OPTION_RO, 0),
        .is_synchronous = plan->is_synchronous,
        .syncs_directories = plan->is_synchronous || plan->syncs_directories,
        .acts_for_others = geteuid() == 0 && options_value(&plan->options, OPTION_ALLOW_OTHER, 0),
        .ram_bytes = machine_usable_bytes(),
        .lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP,
        .next_poll_ns = NEVER,
    };
    sleep_queues_init(&mount.sleep_queues);
    list_init(&mount.inodes);
    list_init(&mount.opens);
    list_init(&mount.quiescences);
    list_init(&mount.appends);
    prepare_process(&awaited);
    int error = start(&mount, plan);
    if (error)
        return error;
    utab_add_marker(mount.mountpoint);
    on_mounted();
    log_event("mounted %s on %s", mount.source, mount.mountpoint);

    int signal = serve(&mount, &awaited, plan->options.log);
    notify_stop(&mount);
    workers_halt();
    if (!workers_have_ended())
        unmount_self(&mount);
    bool is_clean = finish_writing(&mount, &awaited, signal == GIVE_UP);
    if (is_clean && *plan->options.state)
        state_save(&mount, plan->options.state);
    if (is_clean)
        log_event("unmounted %s; everything is written", mount.mountpoint);
    /* Threads are still waiting for the kernel, so nothing is torn down. */
    _exit(is_clean ? EXIT_SUCCESS : EXIT_FAILURE);
}
