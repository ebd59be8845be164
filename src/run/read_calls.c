/* The calls that read from a descriptor. */
#include <sys/uio.h>

#include "run/descriptors.h"
#include "run/hook.h"

HOOK(ssize_t, read, int fd, void *buffer, size_t len)
{
    return descriptor_read(fd, AT_POSITION, NEXT(read)(fd, buffer, len));
}

HOOK(ssize_t, __read_chk, int fd, void *buffer, size_t len, size_t room)
{
    return descriptor_read(fd, AT_POSITION, NEXT(__read_chk)(fd, buffer, len, room));
}

HOOK(ssize_t, pread, int fd, void *buffer, size_t len, off_t offset)
{
    return descriptor_read(fd, offset, NEXT(pread)(fd, buffer, len, offset));
}
HOOK_ALIAS(pread64, pread);

HOOK(ssize_t, __pread_chk, int fd, void *buffer, size_t len, off_t offset, size_t room)
{
    return descriptor_read(fd, offset, NEXT(__pread_chk)(fd, buffer, len, offset, room));
}
HOOK_ALIAS(__pread64_chk, __pread_chk);

HOOK(ssize_t, readv, int fd, const struct iovec *iov, int count)
{
    return descriptor_read(fd, AT_POSITION, NEXT(readv)(fd, iov, count));
}

HOOK(ssize_t, preadv, int fd, const struct iovec *iov, int count, off_t offset)
{
    return descriptor_read(fd, offset, NEXT(preadv)(fd, iov, count, offset));
}
HOOK_ALIAS(preadv64, preadv);

/* Its offset of -1 means the same as ours. */
HOOK(ssize_t, preadv2, int fd, const struct iovec *iov, int count, off_t offset, int flags)
{
    return descriptor_read(fd, offset, NEXT(preadv2)(fd, iov, count, offset, flags));
}
HOOK_ALIAS(preadv64v2, preadv2);

/* The kernel has moved *offset past the bytes. After a failure it may be no valid pointer. */
static ssize_t transferred(int fd, const off_t *offset, ssize_t result)
{
    return descriptor_read(fd, offset && result > 0 ? *offset - result : AT_POSITION, result);
}

HOOK(ssize_t, sendfile, int to, int from, off_t *offset, size_t len)
{
    return transferred(from, offset, NEXT(sendfile)(to, from, offset, len));
}
HOOK_ALIAS(sendfile64, sendfile);

HOOK(ssize_t, copy_file_range, int from, off_t *from_offset, int to, off_t *to_offset, size_t len,
     unsigned flags)
{
    return transferred(from, from_offset,
                       NEXT(copy_file_range)(from, from_offset, to, to_offset, len, flags));
}

HOOK(ssize_t, splice, int from, off_t *from_offset, int to, off_t *to_offset, size_t len,
     unsigned flags)
{
    return transferred(from, from_offset,
                       NEXT(splice)(from, from_offset, to, to_offset, len, flags));
}
