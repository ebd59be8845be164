/*
 * Calls that hand the program's memory to the kernel. An ordinary user's userfaultfd does not hear
 * of the kernel's faults, so served bytes are copied here first, a part at a time.
 */
#undef _FILE_OFFSET_BITS /* both names of each call are defined here */
#undef _FORTIFY_SOURCE

#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "run/preload.h"
#include "util/iov.h"

#define PART_BYTES (4 * MIB) /* more than any datagram */

struct output {
    ssize_t (*send)(struct output *, const void *bytes, size_t len);
    int fd, flags;
    off_t offset;
    FILE *stream;
    struct msghdr message;
};

static bool needs_copy(const struct iovec *iov, size_t count)
{
    if (!run_engine || run_engine->maps.covers_system_calls || count > IOV_MAX)
        return false;
    for (size_t i = 0; i < count; i++)
        if (is_served(iov[i].iov_base, iov[i].iov_len))
            return true;
    return false;
}

/* The buffer is not from malloc, since a signal handler may write. */
static ssize_t send_copies(struct output *output, const struct iovec *iov, size_t count)
{
    char *buffer =
        kernel_mmap(NULL, PART_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct iov_cursor cursor = {iov};
    size_t left = 0;
    ssize_t done = 0;
    ssize_t sent = 0;
    if (buffer == MAP_FAILED)
        return -1;

    for (size_t i = 0; i < count; i++)
        left += iov[i].iov_len;
    for (size_t part = 0; left && sent == (ssize_t)part; left -= part) {
        part = min_u64(left, PART_BYTES);
        for (size_t filled = 0; filled != part;) {
            struct iovec piece = iov_take(&cursor, part - filled);
            memcpy(buffer + filled, piece.iov_base, piece.iov_len);
            filled += piece.iov_len;
        }
        sent = output->send(output, buffer, part);
        done += sent > 0 ? sent : 0;
        output->offset += output->offset < 0 ? 0 : (off_t)part; /* -1 is the file's position */
    }
    int saved_errno = errno;
    kernel_munmap(buffer, PART_BYTES);
    errno = saved_errno;
    return done ?: sent;
}

/* ---- Descriptors ---- */

static ssize_t by_write(struct output *output, const void *bytes, size_t len)
{
    return NEXT(write)(output->fd, bytes, len);
}

static ssize_t by_pwrite(struct output *output, const void *bytes, size_t len)
{
    return NEXT(pwrite)(output->fd, bytes, len, output->offset);
}

EXPORTED ssize_t write(int fd, const void *buf, size_t n)
{
    struct iovec iov = {(void *)buf, n};

    return needs_copy(&iov, 1) ? send_copies(&(struct output){by_write, fd}, &iov, 1)
                               : NEXT(write)(fd, buf, n);
}

EXPORTED ssize_t writev(int fd, const struct iovec *iovec, int count)
{
    if (needs_copy(iovec, (size_t)count))
        return send_copies(&(struct output){by_write, fd}, iovec, (size_t)count);
    return NEXT(writev)(fd, iovec, count);
}

EXPORTED ssize_t pwrite(int fd, const void *buf, size_t n, off_t offset)
{
    struct iovec iov = {(void *)buf, n};

    if (needs_copy(&iov, 1))
        return send_copies(&(struct output){by_pwrite, fd, .offset = offset}, &iov, 1);
    return NEXT(pwrite)(fd, buf, n, offset);
}

EXPORTED ssize_t pwrite64(int fd, const void *buf, size_t n, off64_t offset)
{
    return pwrite(fd, buf, n, offset);
}

EXPORTED ssize_t pwritev(int fd, const struct iovec *iovec, int count, off_t offset)
{
    if (needs_copy(iovec, (size_t)count))
        return send_copies(&(struct output){by_pwrite, fd, .offset = offset}, iovec, (size_t)count);
    return NEXT(pwritev)(fd, iovec, count, offset);
}

EXPORTED ssize_t pwritev64(int fd, const struct iovec *iovec, int count, off64_t offset)
{
    return pwritev(fd, iovec, count, offset);
}

static ssize_t by_pwritev2(struct output *output, const void *bytes, size_t len)
{
    return NEXT(pwritev2)(output->fd, &(struct iovec){(void *)bytes, len}, 1, output->offset,
                          output->flags);
}

EXPORTED ssize_t pwritev2(int fd, const struct iovec *iodev, int count, off_t offset, int flags)
{
    if (needs_copy(iodev, (size_t)count))
        return send_copies(&(struct output){by_pwritev2, fd, flags, offset}, iodev, (size_t)count);
    return NEXT(pwritev2)(fd, iodev, count, offset, flags);
}

EXPORTED ssize_t pwritev64v2(int fd, const struct iovec *iodev, int count, off64_t offset,
                             int flags)
{
    return pwritev2(fd, iodev, count, offset, flags);
}

/* ---- Sockets ---- */

static ssize_t by_sendmsg(struct output *output, const void *bytes, size_t len)
{
    struct iovec iov = {(void *)bytes, len};
    struct msghdr message = output->message;

    message.msg_iov = &iov;
    message.msg_iovlen = 1;
    output->message.msg_controllen = 0; /* it goes with the first part */
    return NEXT(sendmsg)(output->fd, &message, output->flags);
}

EXPORTED ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
    if (message && needs_copy(message->msg_iov, message->msg_iovlen))
        return send_copies(&(struct output){by_sendmsg, fd, flags, .message = *message},
                           message->msg_iov, message->msg_iovlen);
    return NEXT(sendmsg)(fd, message, flags);
}

EXPORTED ssize_t sendto(int fd, const void *buf, size_t n, int flags, __CONST_SOCKADDR_ARG addr,
                        socklen_t addr_len)
{
    struct iovec iov = {(void *)buf, n};

    if (needs_copy(&iov, 1))
        return sendmsg(fd, &(struct msghdr){(void *)addr.__sockaddr__, addr_len, &iov, 1}, flags);
    return NEXT(sendto)(fd, buf, n, flags, addr, addr_len);
}

EXPORTED ssize_t send(int fd, const void *buf, size_t n, int flags)
{
    struct iovec iov = {(void *)buf, n};

    if (needs_copy(&iov, 1))
        return sendmsg(fd, &(struct msghdr){.msg_iov = &iov, .msg_iovlen = 1}, flags);
    return NEXT(send)(fd, buf, n, flags);
}

/* ---- Streams, which pass a large write straight on ---- */

#undef fwrite_unlocked

static ssize_t by_fwrite(struct output *output, const void *bytes, size_t len)
{
    return (ssize_t)NEXT(fwrite_unlocked)(bytes, 1, len, output->stream);
}

EXPORTED size_t fwrite_unlocked(const void *ptr, size_t size, size_t n, FILE *stream)
{
    struct iovec iov = {(void *)ptr, size * n};

    if (!iov.iov_len || !needs_copy(&iov, 1))
        return NEXT(fwrite_unlocked)(ptr, size, n, stream);
    ssize_t written = send_copies(&(struct output){by_fwrite, .stream = stream}, &iov, 1);
    return written > 0 ? (size_t)written / size : 0;
}

EXPORTED size_t fwrite(const void *ptr, size_t size, size_t n, FILE *s)
{
    if (!needs_copy(&(struct iovec){(void *)ptr, size * n}, 1))
        return NEXT(fwrite)(ptr, size, n, s);
    flockfile(s);
    size_t written = fwrite_unlocked(ptr, size, n, s);
    funlockfile(s);
    return written;
}
