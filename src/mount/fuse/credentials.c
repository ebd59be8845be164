/*
 * Acting for the caller. The kernel has checked its rights against the source's modes and ACLs
 * (default_permissions), so the daemon keeps its own capabilities, and takes the caller's ids only
 * to get ownership and quota right.
 */
#include <linux/securebits.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/capability.h>
#include <sys/fsuid.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "mount/fuse/fuse.h"
#include "mount/kernel_cache/inode.h"
#include "util/error.h"

/* For threads that cannot get a umask of their own. */
static pthread_mutex_t umask_mutex = PTHREAD_MUTEX_INITIALIZER;
static __thread bool shares_umask;

struct groups {
    int count;
    gid_t *ids;
};

static struct groups own_groups;
static __thread struct groups borrowed_groups;
static __thread bool is_impersonating;

/* The C library would set them for every thread. */
static void set_thread_groups(const struct groups *groups)
{
    syscall(SYS_setgroups, (size_t)groups->count, groups->ids);
}

/* The ids are to be freed. */
static struct groups groups_of_caller(fuse_req_t request)
{
    gid_t *ids = reallocarray(NULL, NGROUPS_MAX, sizeof *ids);
    int count = ids ? fuse_req_getgroups(request, NGROUPS_MAX, ids) : 0;

    return (struct groups){count < 0 ? 0 : count, ids};
}

int prepare_to_act_for_others(void)
{
    /* With it, a delayed write would ignore quotas and use up the blocks reserved for root. */
    const cap_value_t unlimited = CAP_SYS_RESOURCE;
    cap_t capabilities = cap_get_proc();
    bool failed = !capabilities || cap_set_secbits(cap_get_secbits() | SECBIT_NO_SETUID_FIXUP) ||
                  cap_set_flag(capabilities, CAP_EFFECTIVE, 1, &unlimited, CAP_CLEAR) ||
                  cap_set_proc(capabilities);
    int error = failed ? fail_errno(-errno, "allow_other as root needs CAP_SETPCAP") : 0;

    cap_free(capabilities);
    int count = getgroups(0, NULL);
    if (count > 0 && (own_groups.ids = calloc((size_t)count, sizeof(gid_t))))
        own_groups.count = getgroups(count, own_groups.ids);
    return error;
}

int start_thread_as_self(pthread_t *thread, const char *name, void *(*run)(void *), void *argument)
{
    uid_t user = (uid_t)setfsuid(geteuid());
    gid_t group = (gid_t)setfsgid(getegid());

    if (is_impersonating)
        set_thread_groups(&own_groups);
    int error = linux_system.thread_start(thread, name, run, argument);
    if (is_impersonating)
        set_thread_groups(&borrowed_groups);
    setfsgid(group);
    setfsuid(user);
    return error;
}

int start_detached_thread(const char *name, void *(*run)(void *), void *argument)
{
    pthread_t thread;
    int error = start_thread_as_self(&thread, name, run, argument);

    if (!error)
        pthread_detach(thread);
    return error;
}

static void take_ids(fuse_req_t request)
{
    setfsgid(fuse_req_ctx(request)->gid);
    setfsuid(fuse_req_ctx(request)->uid);
}

static void take_own_ids(const struct mount *mount)
{
    setfsuid(mount->owner);
    setfsgid(getegid());
}

void become_caller(fuse_req_t request)
{
    /* Each time, since a thread that this one has started shares its umask again. */
    shares_umask = unshare(CLONE_FS) != 0;
    if (shares_umask)
        pthread_mutex_lock(&umask_mutex);
    umask(fuse_req_ctx(request)->umask); /* the source ignores it under a default ACL */
    if (mount_of(request)->acts_for_others)
        take_ids(request);
}

void become_self(const struct mount *mount)
{
    if (mount->acts_for_others && !is_impersonating)
        take_own_ids(mount);
    if (shares_umask)
        pthread_mutex_unlock(&umask_mutex);
}

void impersonate_caller(fuse_req_t request)
{
    is_impersonating = true;
    borrowed_groups = groups_of_caller(request);
    set_thread_groups(&borrowed_groups);
    take_ids(request);
}

void end_impersonation(const struct mount *mount)
{
    take_own_ids(mount);
    set_thread_groups(&own_groups);
    free(borrowed_groups.ids);
    is_impersonating = false;
}

uid_t paying_user(fuse_req_t request)
{
    uid_t caller = fuse_req_ctx(request)->uid;

    return mount_of(request)->acts_for_others && caller != 0 ? caller : NO_USER;
}

bool caller_is_in_group(fuse_req_t request, gid_t group)
{
    if (fuse_req_ctx(request)->gid == group)
        return true;

    struct groups groups = groups_of_caller(request);
    bool found = false;
    for (int i = 0; i < groups.count; i++)
        found |= groups.ids[i] == group;
    free(groups.ids);
    return found;
}

void drop_setid_bits(fuse_req_t request, struct inode *inode)
{
    struct mount *mount = mount_of(request);
    struct node_attributes attrs;

    if (fuse_req_ctx(request)->uid == 0)
        return;
    mount_lock(mount);
    bool may_have_any = (inode->mode & (S_ISUID | S_ISGID)) != 0;
    mount_unlock(mount);
    if (!may_have_any || node_stat(node_of(inode), &attrs))
        return;

    mode_t mode = attrs.st.st_mode & (mode_t)~S_ISUID;
    if ((mode & S_IXGRP) || !caller_is_in_group(request, attrs.st.st_gid))
        mode &= (mode_t)~S_ISGID;
    if (mode != attrs.st.st_mode && node_chmod(node_of(inode), mode) == 0)
        inode_announce_mode(mount, inode);
}
