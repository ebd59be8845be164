/* vmio sync and vmio umount. */
#include <libmount/libmount.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/pidfd.h>
#include <sys/vfs.h>
#include <syslog.h>
#include <unistd.h>

#include "cli/cli.h"
#include "control/utab.h"
#include "io/system.h"
#include "util/error.h"
#include "util/units.h"

#define PROGRESS_MS 250
#define EXIT_WAIT_MS 5000 /* the daemon lives on if the mount does, in another namespace */
#define FORCED_EXIT_WAIT_MS 1000

static void print_progress(void *context, const char *const *words)
{
    if (words[2])
        fprintf(stderr, "\rwriting: %s left\033[K", ROUGH_SIZE(strtoull(words[2], NULL, 10)));
}

/* A second connection, since the first is waiting. */
static void show_progress_until_answer(const struct client *client)
{
    struct pollfd answer = {client->socket, POLLIN};
    struct client watcher;

    if (!isatty(STDERR_FILENO) || poll(&answer, 1, PROGRESS_MS) ||
        client_open_mount(&watcher, client->mount.point))
        return;
    while (ASK(&watcher, print_progress, NULL, "get", "memory.dirty") == 0 &&
           poll(&answer, 1, PROGRESS_MS) == 0)
        ;
    fprintf(stderr, "\r\033[K");
    client_close(&watcher);
}

static int sync_mount(struct client *client, bool may_give_up)
{
    int error = SEND(client->socket, may_give_up ? "sync-or-give-up" : "sync");

    if (!error)
        show_progress_until_answer(client);
    error = client_read_answer(client, NULL, NULL);
    if (error == -EINVAL && may_give_up) /* a daemon of the first release */
        return sync_mount(client, false);
    if (error) {
        exit_status(error);
        client_report_failures(client, may_give_up && error == -ETIMEDOUT);
    }
    return error;
}

int command_sync(int argc, char **argv)
{
    struct client client;

    next_option(argc, argv, "", NULL);
    expect_operands(argc, argv, 1, 1);
    int error = client_open_mount(&client, argv[optind]);
    if (error)
        return exit_status(error);
    return sync_mount(&client, false) ? EXIT_FAILURE : EXIT_SUCCESS;
}

static void count_file(void *count, const char *const *words)
{
    ++*(int *)count;
}

static const char *advice_for(int error)
{
    if (error == -ENOSPC || error == -EDQUOT)
        return "Make room, or \"vmio discard\" the files";
    return "Repair the source, or save the data: copy the files out of the mount with cp";
}

int write_before_unmount(struct client *client, bool force)
{
    int error = sync_mount(client, force);
    int files = 0;

    if (!error)
        return 0;
    if (ASK(client, count_file, &files, "unwritten") == -EPERM) /* we may only read the counters */
        return fail(-EPERM, "%s stays mounted", client->mount.point);
    if (force && files)
        log_line(LOG_WARNING, "giving that data up");
    if (force)
        return 0;
    if (files == 0)
        return fail(-EIO, "%s stays mounted; \"vmio umount --force\" does not wait for the source",
                    client->mount.point);
    return fail(-EIO,
                "%s stays mounted, to keep that data. %s; \"vmio umount --force\" gives it up",
                client->mount.point, advice_for(error));
}

static int detach(const char *mountpoint, bool even_if_busy)
{
    if (geteuid() != 0) {
        int status = run_program((const char *const[]){"fusermount3", even_if_busy ? "-uz" : "-u",
                                                       "--", mountpoint, NULL});
        return status > 0 ? fail(-EBUSY, "%s stays mounted", mountpoint) : status;
    }
    if (umount2(mountpoint, UMOUNT_NOFOLLOW | (even_if_busy ? MNT_DETACH : 0)) == 0) {
        utab_remove_marker(mountpoint);
        return 0;
    }
    if (errno == EBUSY)
        return fail(-EBUSY, "%s is busy, and stays mounted; \"fuser -vm\" shows who uses it",
                    mountpoint);
    return fail_errno(-errno, "cannot unmount %s", mountpoint);
}

static bool is_mounted_elsewhere(const struct mount_entry *mount)
{
    struct libmnt_table *table = mnt_new_table_from_file("/proc/self/mountinfo");
    struct libmnt_fs *fs =
        table ? mnt_table_find_devno(table, mount->device, MNT_ITER_FORWARD) : NULL;
    bool is_found = fs && mnt_fs_match_fstype(fs, "fuse.vmio");

    mnt_unref_table(table);
    return is_found;
}

/* Returns -1 if it is gone, or in another namespace. */
static int open_daemon(const struct client *client)
{
    struct ucred peer;
    socklen_t len = sizeof peer;

    return getsockopt(client->socket, SOL_SOCKET, SO_PEERCRED, &peer, &len)
               ? -1
               : pidfd_open(peer.pid, 0);
}

/* Programs may have written between the sync and the unmount. */
int await_daemon(struct client *client, bool force)
{
    struct pollfd hangup = {client->socket, POLLIN};
    struct pollfd exit = {open_daemon(client), POLLIN};
    int error = force ? ASK(client, NULL, NULL, "quit") : ASK(client, NULL, NULL, "sync");

    /* Unless it is forced, the daemon exits only once everything is written. */
    if (error == -ECONNRESET || error == -EPIPE)
        error = 0;
    if (error)
        return fail(error, "%s; the daemon keeps that data and tries again", last_error());
    /* The socket may be closed before the source's descriptors are. */
    if ((force || !is_mounted_elsewhere(&client->mount)) &&
        poll(&hangup, 1, force ? -1 : EXIT_WAIT_MS) > 0 && exit.fd >= 0)
        poll(&exit, 1, force ? FORCED_EXIT_WAIT_MS : EXIT_WAIT_MS);
    return 0;
}

/* The control socket is out of reach, so only the kernel can say whether the daemon lives. */
static int unmount_without_daemon(const char *mountpoint, bool force)
{
    struct statfs fs;
    int error = (int)errno_result(statfs(mountpoint, &fs));

    if (error == -ENOTCONN || error == -ECONNABORTED) {
        log_line(LOG_WARNING,
                 "the daemon of %s is gone; if it still had data to write, that data is lost",
                 mountpoint);
        return detach(mountpoint, true);
    }
    /* For a user that the mount does not admit, even root, the kernel makes up an empty answer. */
    bool may_be_dead = !error && fs.f_namelen == 0;
    if (!force && !may_be_dead)
        return fail(-EHOSTUNREACH,
                    "the daemon of %s runs in another network namespace, so the mount stays; run "
                    "this there, or use --force to unmount without waiting for the data",
                    mountpoint);
    log_line(LOG_WARNING,
             "cannot reach the daemon of %s; if it runs, it writes its data after the unmount",
             mountpoint);
    return detach(mountpoint, force);
}

int command_umount(int argc, char **argv)
{
    static const struct option options[] = {{"force", no_argument, NULL, 'f'}, {0}};
    struct client client;
    bool force = false;

    while (next_option(argc, argv, "f", options) != -1)
        force = true;
    expect_operands(argc, argv, 1, 1);
    int error = client_open_mount(&client, argv[optind]);
    if (error == -ENOTCONN)
        return exit_status(unmount_without_daemon(client.mount.point, force));
    if (error || (error = write_before_unmount(&client, force)))
        return exit_status(error);
    return exit_status(detach(client.mount.point, force) ?: await_daemon(&client, force));
}
