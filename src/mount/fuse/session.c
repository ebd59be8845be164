/* The FUSE session, and what is agreed with the kernel when it begins. */
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "control/mount_table.h"
#include "mount/fuse/watchdog.h"
#include "mount/ops/ops.h"
#include "util/error.h"

#define REMOTE_READAHEAD_BYTES (32 * KIB)

/* In the second word of INIT's flags. */
#define INIT2_DIRECT_IO_ALLOW_MMAP (1U << 4) /* Linux 6.6 */
#define INIT2_PASSTHROUGH (1U << 5)          /* Linux 6.9 */
#define OPEN_PASSTHROUGH (1U << 7)
#define OPCODE_COPY_FILE_RANGE_64 53 /* Linux 6.18 */
#define OPCODE_UNKNOWN 0

static __thread int next_backing_id;

/* libfuse 3.14 cannot ask for newer features, so they are added to its reply on the way out. */
static struct {
    _Atomic uint64_t unique; /* of the INIT request, until it is answered */
    uint32_t flags, flags2;  /* what the kernel offers */
} offer;

static ssize_t read_request(int fd, void *buf, size_t size, void *userdata)
{
    ssize_t len = read(((const struct mount *)userdata)->channel, buf, size);
    struct fuse_in_header *header = buf;
    const struct fuse_init_in *init = (const void *)(header + 1);

    if (len >= (ssize_t)(sizeof *header + sizeof *init) && header->opcode == FUSE_INIT) {
        offer.flags = init->flags;
        offer.flags2 = init->flags & FUSE_INIT_EXT ? init->flags2 : 0;
        offer.unique = header->unique;
    }
    return len;
}

static uint32_t opcode_for_libfuse(const struct mount *mount, uint32_t opcode)
{
    switch (opcode) {
    case OPCODE_TMPFILE:
        return FUSE_CREATE;
    case OPCODE_STATX: /* it costs a request for each file, and tells only the birth time */
        return mount->has_birth_times ? FUSE_GETATTR : OPCODE_UNKNOWN;
    /*
     * libfuse 3.18 would serve this behind the watchdog's back. After one ENOSYS the kernel sends
     * the older request, which can say all that one call of ours copies.
     */
    case OPCODE_COPY_FILE_RANGE_64:
        return OPCODE_UNKNOWN;
    default:
        return opcode;
    }
}

int session_receive(const struct mount *mount, void *buffer, struct request *request)
{
    struct fuse_in_header *header = buffer;
    long len;

    do /* ENOENT is for a request that was interrupted on its way */
        len = errno_result(read(mount->channel, header, REQUEST_BYTES));
    while (len == -EINTR || len == -EAGAIN || len == -ENOENT);
    if (len < (long)sizeof *header)
        return len < 0 ? (int)len : -ENODEV;
    uint32_t kernel_opcode = header->opcode;
    header->opcode = opcode_for_libfuse(mount, kernel_opcode);
    *request = request_decode(header, kernel_opcode);
    return 0;
}

/* After one ENOSYS, the kernel does without that kind of request. */
static int refusal_of(const struct mount *mount, const struct request *request)
{
    switch (request->kernel_opcode) {
    case FUSE_OPEN:
    case FUSE_OPENDIR:
    case FUSE_FLUSH:
    case FUSE_LSEEK:
        return mount->skips_opens ? -ENOSYS : 0;
    case FUSE_GETXATTR:
        return mount_reads_xattrs(mount) ? 0 : -ENOSYS;
    case FUSE_LISTXATTR:
    case FUSE_SETXATTR:
    case FUSE_REMOVEXATTR:
        return mount->shows_xattrs ? 0 : -ENOSYS;
    case FUSE_IOCTL:
        return 0;
    default: /* Root can make the mount writable behind our back, but a write needs its open. */
        return mount->skips_opens && request->effect == CHANGE ? -EROFS : 0;
    }
}

void session_serve(struct mount *mount, const struct request *request)
{
    struct fuse_buf buffer = {.size = request->header->len, .mem = (void *)request->header};
    int refusal = refusal_of(mount, request);

    if (request->kernel_opcode == FUSE_READ && serve_read_hit(mount, request))
        return;
    if (!refusal) {
        fuse_session_process_buf(mount->session, &buffer);
    } else if (watchdog_claim_reply(request->header->unique)) {
        workers_note_reply(NULL, 0);
        session_reply(mount, request->header->unique, refusal, NULL, 0);
    }
}

int session_reply(const struct mount *mount, uint64_t unique, int error, const void *bytes,
                  size_t len)
{
    struct fuse_out_header header = {(uint32_t)(sizeof header + len), error, unique};
    struct iovec iov[] = {{&header, sizeof header}, {(void *)bytes, len}};

    return writev(mount->channel, iov, COUNT_OF(iov)) < 0 ? -errno : 0;
}

void session_pass_through(int backing_id)
{
    next_backing_id = backing_id;
}

/* The replies to OPEN and CREATE both end with this. Its last word is the id. */
static void extend_open(const struct iovec *reply)
{
    char *open = (char *)reply->iov_base + reply->iov_len - sizeof(struct fuse_open_out);
    uint32_t *flags = (uint32_t *)(void *)(open + offsetof(struct fuse_open_out, open_flags));

    flags[0] |= OPEN_PASSTHROUGH;
    flags[1] = (uint32_t)next_backing_id;
    next_backing_id = 0;
}

static void extend_init(struct mount *mount, struct fuse_init_out *init)
{
    mount->can_pass_through =
        (offer.flags2 & INIT2_PASSTHROUGH) && mount->owner == 0 && !mount->has_writeback_cache;
    if (mount->can_pass_through) {
        init->flags2 |= INIT2_PASSTHROUGH;
        /* max_stack_depth follows, and older headers have no name for it. */
        memcpy((char *)init + offsetof(struct fuse_init_out, flags2) + sizeof init->flags2,
               &(uint32_t){1}, sizeof(uint32_t));
    }
    /* We clear setuid ourselves, which spares every write a question about its capabilities. */
    init->flags |= offer.flags & (FUSE_INIT_EXT | FUSE_HANDLE_KILLPRIV_V2);
    /* libfuse 3.14 takes the wish for this, but does not pass it on. */
    init->flags |= offer.flags & FUSE_PARALLEL_DIROPS;
    init->flags2 |= offer.flags2 & INIT2_DIRECT_IO_ALLOW_MMAP;
    offer.unique = 0;
}

/* Newer kernels call a notification invalid once the mount is gone, and libfuse would print each.
 */
static ssize_t write_notification(const struct mount *mount, const struct iovec *iov, int count)
{
    struct pollfd device = {mount->channel};
    ssize_t written = writev(mount->channel, iov, count);

    if (written < 0 && errno == EINVAL)
        errno = poll(&device, 1, 0) > 0 && (device.revents & POLLERR) ? ENOENT : EINVAL;
    return written;
}

static ssize_t write_reply(int fd, struct iovec *iov, int count, void *userdata)
{
    const struct fuse_out_header *header = iov[0].iov_base;

    if (!header->unique)
        return write_notification(userdata, iov, count);
    if (unlikely(header->unique == offer.unique) && count == 2 &&
        iov[1].iov_len >= sizeof(struct fuse_init_out))
        extend_init(userdata, iov[1].iov_base);
    if (unlikely(next_backing_id) && count == 2)
        extend_open(&iov[1]);
    if (!watchdog_claim_reply(header->unique)) {
        errno = ENOENT; /* as the kernel says of a request that is over */
        return -1;
    }
    workers_note_reply(iov, count);
    return writev(((const struct mount *)userdata)->channel, iov, count);
}

void session_reply_pieces(void *mount, const struct iovec *pieces, int count)
{
    struct fuse_out_header header = {sizeof header, 0, request_in_service()->header->unique};
    struct iovec iov[IOV_MAX];

    iov[0] = (struct iovec){&header, sizeof header};
    for (int i = 0; i < count; i++) {
        iov[i + 1] = pieces[i];
        header.len += (uint32_t)pieces[i].iov_len;
    }
    write_reply(-1, iov, count + 1, mount);
}

static void on_init(void *userdata, struct fuse_conn_info *connection)
{
    struct mount *mount = userdata;
    /* Without lock handlers, the kernel keeps locks within the mount. */
    unsigned wanted = FUSE_CAP_ASYNC_READ | FUSE_CAP_ATOMIC_O_TRUNC | FUSE_CAP_DONT_MASK |
                      FUSE_CAP_POSIX_ACL | FUSE_CAP_READDIRPLUS | FUSE_CAP_READDIRPLUS_AUTO |
                      FUSE_CAP_ASYNC_DIO | FUSE_CAP_PARALLEL_DIROPS | FUSE_CAP_IOCTL_DIR;
    const unsigned without_opens =
        FUSE_CAP_NO_OPEN_SUPPORT | FUSE_CAP_NO_OPENDIR_SUPPORT | FUSE_CAP_AUTO_INVAL_DATA;

    mount->skips_opens = mount->is_read_only && mount->has_front && !mount->checks_opens &&
                         (connection->capable & without_opens) == without_opens;
    if (mount->skips_opens) /* each read and listing then asks for attributes that have expired */
        wanted |= FUSE_CAP_AUTO_INVAL_DATA;
    if (mount->coherence == COHERENCE_EXCLUSIVE && mount->has_front)
        wanted |= FUSE_CAP_CACHE_SYMLINKS | (mount->skips_opens ? 0 : FUSE_CAP_WRITEBACK_CACHE);
    connection->want = wanted & connection->capable;
    connection->max_write = MAX_WRITE_BYTES;
    /* Reads of cached data queue behind these, and a remote source may stall all of its own. */
    connection->max_background = tree_is_remote(mount->tree) ? 512 : 64;
    connection->congestion_threshold = connection->max_background / 4 * 3;
    /* The kernel reads up to two such windows beyond a header. The engine can tell a stream. */
    if (tree_is_remote(mount->tree))
        connection->max_readahead = REMOTE_READAHEAD_BYTES;
    mount->has_writeback_cache = (connection->want & FUSE_CAP_WRITEBACK_CACHE) != 0;
    mount->can_expire = (connection->capable & FUSE_CAP_EXPIRE_ONLY) != 0;
}

/* INIT is answered first, so that what the kernel can do is known before anything is served. */
static int agree_with_kernel(struct fuse_session *session)
{
    struct fuse_buf init = {0};
    int received = fuse_session_receive_buf(session, &init);

    if (received > 0)
        fuse_session_process_buf(session, &init);
    free(init.mem);
    return received > 0 ? 0 : fail_errno(received ?: -ENODEV, "cannot begin the FUSE session");
}

int session_mount(struct mount *mount, const char *fuse_options)
{
    static const struct fuse_custom_io io = {.read = read_request, .writev = write_reply};
    struct fuse_lowlevel_ops operations = {.init = on_init};
    char *words[] = {"vmio", "-o", (char *)fuse_options};
    struct fuse_args arguments = FUSE_ARGS_INIT(COUNT_OF(words), words);

    add_name_operations(&operations);
    add_attribute_operations(&operations);
    add_xattr_operations(&operations);
    add_directory_operations(&operations);
    add_open_operations(&operations);
    add_data_operations(&operations);
    struct fuse_session *session =
        fuse_session_new(&arguments, &operations, sizeof operations, mount);
    fuse_opt_free_args(&arguments);
    if (!session || fuse_session_mount(session, mount->mountpoint))
        return fail(-EIO, "cannot mount on %s", mount->mountpoint);

    /* libfuse closes its own descriptor when it unmounts, while our threads are still reading. */
    struct mount_entry entry;
    mount->channel = dup(fuse_session_fd(session)); /* ThreadSanitizer cannot follow F_DUPFD */
    int error = mount->channel < 0 || fcntl(mount->channel, F_SETFD, FD_CLOEXEC)
                    ? -errno
                    : fuse_session_custom_io(session, &io, fuse_session_fd(session));
    if (!error)
        error = find_mount(mount->mountpoint, &entry);
    if (error) {
        fuse_session_unmount(session);
        return fail_errno(error, "cannot set up the FUSE session");
    }
    mount->device = entry.device;
    mount->session = session;
    return agree_with_kernel(session);
}

void session_unmount(struct mount *mount)
{
    struct mount_entry entry;

    /* libfuse goes by the path, which after a lazy unmount leads to another file system. */
    if (find_mount(mount->mountpoint, &entry) == 0 && entry.device == mount->device)
        fuse_session_unmount(mount->session);
}
