/*
 * Makes a plain umount wait for the data. The unmount itself is left to umount(8), which knows the
 * flags and who may do it.
 */
#include <libmount/libmount.h>
#include <stdio.h>
#include <string.h>
#include <syslog.h>
#include <unistd.h>

#include "cli/cli.h"
#include "control/utab.h"
#include "util/error.h"

#define PASSED_FLAGS "flnrv"
#define UMOUNT "/bin/umount" /* PATH may be unset, or a user's */

struct request {
    const char *mountpoint;
    const char *namespace; /* a file, or NULL for our own */
    char flags[sizeof "-ic" PASSED_FLAGS];
};

static bool parse_request(int argc, char **argv, struct request *request)
{
    /* -i keeps umount from calling us again. -c keeps it from touching the mount, for root only. */
    snprintf(request->flags, sizeof request->flags, "%s", geteuid() == 0 ? "-ic" : "-i");
    for (int flag; (flag = getopt(argc, argv, PASSED_FLAGS "N:t:")) != -1;) {
        if (flag == '?')
            return false;
        if (flag == 'N')
            request->namespace = optarg;
        else if (flag != 't' && !strchr(request->flags, flag))
            request->flags[strlen(request->flags)] = (char)flag;
    }
    request->mountpoint = argv[optind];
    return argc - optind == 1;
}

static int run_umount(const struct request *request)
{
    int status = run_program((const char *const[]){UMOUNT, request->flags, request->mountpoint,
                                                   request->namespace ? "-N" : NULL,
                                                   request->namespace, NULL});

    if (status < 0)
        log_line(LOG_ERR, "%s", last_error());
    return status < 0 ? MNT_EX_SYSERR : status;
}

static int unmount(const struct request *request)
{
    struct client client;

    /* A lazy or forced unmount is the way out of a stall, so it must not wait for the daemon. */
    if (strpbrk(request->flags, "lf") || request->namespace)
        return run_umount(request);
    if (client_open_mount(&client, request->mountpoint)) {
        log_line(LOG_WARNING, "cannot reach the daemon of %s, so its data is not waited for",
                 request->mountpoint);
        return run_umount(request);
    }
    if (exit_status(write_before_unmount(&client, false)))
        return MNT_EX_FAIL;
    int status = run_umount(request);
    if (status)
        return status;
    return exit_status(await_daemon(&client, false)) ? MNT_EX_FAIL : 0;
}

int umount_helper(int argc, char **argv)
{
    struct request request = {0};
    struct mount_entry left;

    if (!parse_request(argc, argv, &request)) {
        fprintf(stderr, "usage: " UMOUNT_HELPER_NAME " MOUNTPOINT [-" PASSED_FLAGS
                        "] [-N NAMESPACE] [-t TYPE]\n");
        return MNT_EX_USAGE;
    }
    int status = unmount(&request);
    /* Success proves nothing: with -r it may mean that the mount is read-only now. */
    if (!request.namespace && find_mount(request.mountpoint, &left) == 0 &&
        !(left.is_vmio && strcmp(left.point, request.mountpoint) == 0))
        utab_remove_marker(request.mountpoint);
    return status;
}
