/* A request that fails for a reason which the daemon can cure is served again, not answered. */
#include <fcntl.h>

#include "mount/commands/commands.h"
#include "mount/fuse/watchdog.h"
#include "mount/ops/ops.h"

#define KERNEL_ENOTSUPP 524
#define FIRST_KERNEL_ERRNO 512

static __thread struct attempt {
    const struct request *request;
    unsigned source_generation;
    bool is_as_caller, is_reconnected;
    bool wants_retry;
} attempt;

/* These work on a descriptor, which has the rights of whoever opened it. */
static bool is_on_open_file(const struct mount *mount, uint32_t opcode)
{
    if (opcode == FUSE_READ) /* or it is the one to open it */
        return mount->checks_opens;
    return opcode == FUSE_WRITE || opcode == FUSE_FLUSH || opcode == FUSE_FSYNC ||
           opcode == FUSE_COPY_FILE_RANGE;
}

/* As NFS with root_squash does, a server may refuse root what it allows the caller. */
static bool may_succeed_as_caller(fuse_req_t request)
{
    if (attempt.is_as_caller || paying_user(request) == NO_USER ||
        !tree_is_remote(mount_of(request)->tree) ||
        is_on_open_file(mount_of(request), attempt.request->kernel_opcode))
        return false;
    attempt.is_as_caller = true;
    impersonate_caller(request);
    return true;
}

static bool source_is_back(struct mount *mount)
{
    if (attempt.is_reconnected || !mount->can_reconnect || !tree_reconnect(mount->tree) ||
        tree_generation(mount->tree) == attempt.source_generation)
        return false;
    attempt.is_reconnected = true;
    return attempt.request->kernel_opcode != FUSE_WRITE || !(attempt.request->flags & O_APPEND);
}

static int errno_for_kernel(long error)
{
    /* It rejects a reply with one of its inner numbers, and leaves the caller waiting. */
    if (error <= -FIRST_KERNEL_ERRNO)
        return error == -KERNEL_ENOTSUPP ? EOPNOTSUPP : EIO;
    /* After ENOSYS, it would make every later flush or fsync a silent success. */
    return error == -ENOSYS ? EIO : (int)-error;
}

void reply_status(fuse_req_t request, long result)
{
    struct mount *mount = mount_of(request);
    uint32_t opcode = attempt.request->kernel_opcode;
    bool is_cut_off = result == -ENOTCONN || result == -ECONNABORTED;

    if (result == -EACCES || result == -EPERM)
        attempt.wants_retry = may_succeed_as_caller(request);
    else if (is_cut_off)
        attempt.wants_retry = source_is_back(mount);
    else if (result == -ESTALE && opcode != FUSE_READ)
        estale_expect_retry(fuse_req_ctx(request)->pid,
                            opcode == FUSE_OPEN || opcode == FUSE_SETATTR);

    if (attempt.wants_retry || (is_cut_off && watchdog_answer_offline(mount)))
        fuse_reply_none(request);
    else
        fuse_reply_err(request, result < 0 ? errno_for_kernel(result) : 0);
}

void serve_with_retries(struct mount *mount, const struct request *request)
{
    attempt = (struct attempt){request, tree_generation(mount->tree)};
    do {
        attempt.wants_retry = false;
        activity_serve(mount, request);
    } while (attempt.wants_retry);
    if (attempt.is_as_caller)
        end_impersonation(mount);
}

const struct request *request_in_service(void)
{
    return attempt.request;
}
