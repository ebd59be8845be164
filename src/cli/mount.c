/* vmio mount: checks what it can with the user still there to hear of it, and starts the daemon. */
#define FUSE_USE_VERSION 312
#include <fcntl.h>
#include <fuse_opt.h>
#include <libmount/libmount.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <sys/wait.h>
#include <syslog.h>
#include <unistd.h>

#include "cli/cli.h"
#include "engine/engine.h"
#include "mount/daemon/daemon.h"
#include "rules/rules.h"
#include "util/error.h"
#include "util/path.h"

#define FUSE_DEVICE "/dev/fuse"

static int mounted_pipe = -1;

/* ---- Places ---- */

static int check_directory(const char *role, const char *path, char canonical[PATH_MAX])
{
    struct statfs fs;
    struct stat st;

    if (canonical_path(path, canonical))
        return fail(-EINVAL, "cannot use the %s %s", role, last_error());
    /* Unlike stat, statfs is never answered from the kernel's cache. */
    if (statfs(canonical, &fs) && errno == ENOTCONN)
        return fail(-ENOTCONN,
                    "the %s %s was left stale by a crash; clear it with: vmio umount %s (or "
                    "fusermount3 -u %s)",
                    role, path, path, path);
    if (stat(canonical, &st))
        return fail_errno(-errno, "cannot use the %s %s", role, path);
    return S_ISDIR(st.st_mode) ? 0 : fail(-ENOTDIR, "the %s %s is not a directory", role, path);
}

/* Whether a path leads to a canonical one. It follows links only until the rest is the same. */
static bool leads_to(const char *path, const char *canonical)
{
    char head[PATH_MAX];
    char resolved[PATH_MAX];

    for (size_t len = 0; len < sizeof head - 2; len += 1 + strcspn(path + len + 1, "/")) {
        snprintf(head, sizeof head, "%s%.*s", *path == '/' ? "/" : "./", (int)len, path);
        if (!realpath(head, resolved))
            return false;
        const char *expected = path_within(canonical, resolved);
        const char *rest = path + len + strspn(path + len, "/");
        size_t same = expected ? strlen(expected) : 0;
        if (expected && strncmp(rest, expected, same) == 0 &&
            !rest[same + strspn(rest + same, "/")])
            return true;
        if (!path[len])
            return false;
    }
    return false;
}

/* The daemon may be able to start from the tier, and then the source must not be touched. */
static int check_source(const struct options *options, const char *path, char canonical[PATH_MAX])
{
    if (*options->tier_dir && options_value(options, OPTION_TTL, 0) == TTL_FOREVER_MS &&
        engine_tier_source(options->tier_dir, canonical) && *canonical && leads_to(path, canonical))
        return 0;
    return check_directory("source", path, canonical);
}

static bool is_automount_point(const char *path)
{
    struct statfs fs;

    return statfs(path, &fs) == 0 && fs.f_type == AUTOFS_SUPER_MAGIC;
}

static int check_places(const char *source, const char *mountpoint)
{
    struct mount_entry entry;
    const char *inside = path_within(mountpoint, source);
    int error = find_mount(mountpoint, &entry);

    if (!error && strcmp(entry.point, mountpoint) == 0 &&
        (entry.is_vmio || (!inside && !is_automount_point(mountpoint))))
        return fail(-EBUSY, "the mount point %s is in use; unmount it first with: %s %s",
                    mountpoint, entry.is_vmio ? "vmio umount" : "umount", mountpoint);
    if (inside && *inside)
        return fail(-EINVAL,
                    "the mount point %s lies within the source, so the mount would contain itself",
                    mountpoint);
    if (access(FUSE_DEVICE, R_OK | W_OK))
        return fail(-errno, "cannot use %s: %s; %s", FUSE_DEVICE, strerror(errno),
                    errno == ENOENT ? "load the fuse module, or give the container the device"
                                    : "it should have mode 0666");
    return error;
}

/* ---- Options ---- */

static int add_fuse_options(struct mount_plan *plan, unsigned long flags, const char *generic,
                            const char *fsname)
{
    static const struct {
        unsigned long flag;
        const char *word;
    } passed[] = {{MS_NOEXEC, "noexec"},
                  {MS_SYNCHRONOUS, "sync"},
                  {MS_DIRSYNC, "dirsync"},
                  {MS_NOATIME, "noatime"}};
    char *words = NULL;
    char *name;

    if (asprintf(&name, "fsname=%s", fsname ?: plan->source) < 0)
        return -1;
    int failed = fuse_opt_add_opt(&words, "default_permissions,subtype=vmio") ||
                 fuse_opt_add_opt_escaped(&words, name);
    free(name);
    for (size_t i = 0; i < COUNT_OF(passed); i++)
        failed = failed || ((flags & passed[i].flag) && fuse_opt_add_opt(&words, passed[i].word));
    /* FUSE forbids these two unless they are asked for. */
    failed = failed ||
             (!(flags & MS_NOSUID) && mnt_optstr_get_option(generic, "suid", NULL, NULL) == 0 &&
              fuse_opt_add_opt(&words, "suid"));
    failed =
        failed || (!(flags & MS_NODEV) && mnt_optstr_get_option(generic, "dev", NULL, NULL) == 0 &&
                   fuse_opt_add_opt(&words, "dev"));
    failed =
        failed || (options_value(&plan->options, OPTION_RO, 0) && fuse_opt_add_opt(&words, "ro"));
    failed = failed || (options_value(&plan->options, OPTION_ALLOW_OTHER, 0) &&
                        fuse_opt_add_opt(&words, "allow_other"));
    plan->fuse_options = words;
    return failed;
}

/* Takes it out of the options. The last one counts, and is to be freed. */
static int take_fsname(char **options, char **fsname)
{
    char *value;
    size_t len;

    while (*options && mnt_optstr_get_option(*options, "fsname", &value, &len) == 0) {
        size_t quotes = len >= 2 && value[0] == '"' && value[len - 1] == '"';
        if (len == 2 * quotes || value[len - 1] == '\\')
            return fail(-EINVAL, "fsname takes a name, such as fsname=media or fsname=\"a,b\"");
        free(*fsname);
        if (!(*fsname = strndup(value + quotes, len - 2 * quotes)))
            return fail(-ENOMEM, "out of memory");
        mnt_optstr_remove_option(options, "fsname");
    }
    return 0;
}

/* Those that any mount takes (noexec, nofail, x-systemd.*) are libmount's to recognise. */
static int parse_options(struct mount_plan *plan, const char *text, const char *source_as_given,
                         char source[PATH_MAX])
{
    char *generic = NULL;
    char *own = NULL;
    char *fsname = NULL;
    unsigned long flags = 0;

    if (mnt_split_optstr(text, NULL, &generic, &own, 0, 0) ||
        mnt_optstr_get_flags(generic ?: "", &flags, mnt_get_builtin_optmap(MNT_LINUX_MAP)))
        return fail(-EINVAL, "cannot parse the options \"%.100s\"", text);

    if (own)
        mnt_optstr_remove_option(&own, "default_permissions"); /* always on */
    if (flags & MS_NOSYMFOLLOW)
        log_line(LOG_WARNING, "nosymfollow has no effect, since libfuse cannot pass it on");

    plan->is_synchronous = (flags & MS_SYNCHRONOUS) != 0;
    plan->syncs_directories = (flags & MS_DIRSYNC) != 0;
    int error = take_fsname(&own, &fsname) ?: options_parse(&plan->options, own, SCOPE_ALL);
    if (!error)
        error = rules_load_options(&plan->options);
    if (!error && (flags & MS_REMOUNT))
        error = fail(-EINVAL, "a vmio mount cannot be remounted; \"vmio ctl\" changes its options");
    if (!error && (flags & MS_RDONLY))
        error = options_assign(&plan->options, OPTION_RO, NULL);
    if (!error)
        error = check_source(&plan->options, source_as_given, source);
    if (!error && add_fuse_options(plan, flags, generic ?: "", fsname))
        error = fail(-ENOMEM, "out of memory");
    free(generic);
    free(own);
    free(fsname);
    return error;
}

/* ---- The daemon ---- */

static void stay_in_foreground(void)
{
}

static void leave_terminal(void)
{
    int null = open("/dev/null", O_RDWR);

    /* Not before: an automounter lets only its own process group at the mount point. */
    setsid();
    log_to_syslog();
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO && null >= 0; fd++)
        dup2(null, fd);
    if (null > STDERR_FILENO)
        close(null);
    if (write(mounted_pipe, "", 1) == 1)
        close(mounted_pipe);
}

/* Forks before there are threads or an arena. Until it has mounted, the child reports errors
 * itself. */
static int run_in_background(struct mount_plan *plan)
{
    int ends[2];
    char mounted;
    pid_t child = pipe2(ends, O_CLOEXEC) ? -1 : fork();

    if (child < 0)
        return exit_status(fail_errno(-errno, "cannot start the daemon"));
    if (child == 0) {
        /* Nothing of the caller's may stay open or busy: a script may be waiting for its pipe. */
        mounted_pipe = ends[1];
        close_range(STDERR_FILENO + 1, (unsigned)mounted_pipe - 1, 0);
        close_range((unsigned)mounted_pipe + 1, ~0U, 0);
        _exit(exit_status(chdir("/") ? fail_errno(-errno, "/") : daemon_run(plan, leave_terminal)));
    }
    close(ends[1]);
    if (TEMP_FAILURE_RETRY(read(ends[0], &mounted, 1)) == 1)
        return EXIT_SUCCESS;
    waitpid(child, NULL, 0);
    return EXIT_FAILURE;
}

int command_mount(int argc, char **argv)
{
    static const struct option options[] = {
        {"options", required_argument, NULL, 'o'}, {"foreground", no_argument, NULL, 'f'}, {0}};
    static char source[PATH_MAX];
    static char mountpoint[PATH_MAX];
    static struct mount_plan plan = {source, mountpoint};
    char text[OPTIONS_MAX_BYTES] = "";
    size_t len = 0;
    bool in_foreground = false;

    for (int option; (option = next_option(argc, argv, "o:f", options)) != -1;) {
        in_foreground |= option == 'f';
        if (option == 'o' && len < sizeof text)
            len += (size_t)snprintf(text + len, sizeof text - len, "%s,", optarg);
    }
    expect_operands(argc, argv, 2, 2);
    if (len >= sizeof text)
        return exit_status(
            fail(-E2BIG, "the options are longer than %d bytes", OPTIONS_MAX_BYTES - 2));

    int error = check_directory("mount point", argv[optind + 1], mountpoint);
    if (!error)
        error = parse_options(&plan, text, argv[optind], source);
    if (!error)
        error = check_places(source, mountpoint);
    if (error)
        return exit_status(error);
    return in_foreground ? exit_status(daemon_run(&plan, stay_in_foreground))
                         : run_in_background(&plan);
}
