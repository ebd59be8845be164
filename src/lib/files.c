/* The public calls that open, describe and advise on files. */
#include <fcntl.h>
#include <unistd.h>

#include "lib/checks.h"
#include "lib/mmap.h"

int vmio_openat(vmio_cache *cache, int dirfd, const char *path, int flags, mode_t mode,
                vmio_file **file)
{
    struct open_request request = {dirfd, path, flags, mode, NO_USER};
    int error = check_cache(cache);

    if (!error)
        error = check_given(path, "the path");
    if (!error)
        error = check_given(file, "the place for the file");
    if (!error)
        error = handle_open(&cache->files, &request, file);
    return error ?: repair_mappings(*file, 0);
}

int vmio_open(vmio_cache *cache, const char *path, int flags, mode_t mode, vmio_file **file)
{
    return vmio_openat(cache, AT_FDCWD, path, flags, mode, file);
}

int vmio_fdopen(vmio_cache *cache, int fd, vmio_file **file)
{
    char path[FD_PATH_BYTES];
    int flags = fcntl(fd, F_GETFL);

    if (flags < 0)
        return fail_errno(-errno, "cannot use descriptor %d", fd);
    /* Not dup, which would share O_DIRECT with the caller's descriptor. */
    return vmio_open(cache, fd_path(fd, path), flags & (O_ACCMODE | O_APPEND | O_SYNC | O_PATH), 0,
                     file);
}

int vmio_close(vmio_file *file)
{
    int error = check_file(file);
    if (error)
        return error;

    bool may_meet_appender = (file->flags & O_APPEND) && !file->is_exclusive;
    bool writes = file->is_fresh || may_meet_appender ||
                  engine_get(engine_of(file->cache), OPTION_WRITE_ON_CLOSE);
    error = writes ? 0 : handle_reserve(file);
    return maps_close_handle(maps_of(file), file, writes) ?: error;
}

int vmio_fstat(vmio_file *file, struct stat *st)
{
    int error = check_file(file);

    if (!error)
        error = check_given(st, "the place for the attributes");
    return error ?: handle_stat(file, st);
}

int vmio_futimens(vmio_file *file, const struct timespec times[2])
{
    return check_file(file) ?: handle_set_times(file, times);
}

off_t vmio_seek(vmio_file *file, off_t offset, int whence)
{
    int error = check_file(file);

    if (!error && whence != SEEK_DATA && whence != SEEK_HOLE)
        error = fail(-EINVAL, "whence must be SEEK_DATA or SEEK_HOLE");
    return error ?: handle_seek(file, (uint64_t)offset, whence);
}

static struct page_range pages_at(off_t offset, off_t len)
{
    return pages_of_bytes((uint64_t)offset, (uint64_t)len);
}

int vmio_advise(vmio_file *file, off_t offset, off_t len, enum vmio_advice advice)
{
    int error = check_file(file);

    if (!error)
        error = check_range(offset, (uint64_t)len);
    return error ?: handle_advise(file, pages_at(offset, len), advice);
}

int vmio_pin(vmio_file *file, off_t offset, off_t len)
{
    int error = check_readable(file);

    if (!error)
        error = check_range(offset, (uint64_t)len);
    if (!error)
        error = handle_pin(file, pages_at(offset, len));
    return error ?: maps_repair(maps_of(file), file, pages_at(offset, len));
}

int vmio_unpin(vmio_file *file, off_t offset, off_t len)
{
    int error = check_file(file);

    if (!error)
        error = check_range(offset, (uint64_t)len);
    return error ?: repair_mappings(file, handle_unpin(file, pages_at(offset, len)));
}

int vmio_hold(vmio_file *file, off_t offset, off_t len)
{
    int error = check_writable(file) ?: check_range(offset, (uint64_t)len);

    if (!error && !(file->backing->can_write_back && file->backing->can_set_time))
        error = fail(-EPERM, "cannot hold writes back: this file is write-only or someone else's, "
                             "so they go straight through");
    return error ?: handle_hold_back(file, pages_at(offset, len), true);
}

int vmio_unhold(vmio_file *file, off_t offset, off_t len)
{
    int error = check_writable(file);

    if (!error)
        error = check_range(offset, (uint64_t)len);
    return error ?: handle_hold_back(file, pages_at(offset, len), false);
}

int vmio_fsync(vmio_file *file)
{
    return check_file(file) ?: handle_sync(file, ALL_PAGES, false);
}

int vmio_fdatasync(vmio_file *file)
{
    return vmio_sync_range(file, 0, 0);
}

int vmio_sync_range(vmio_file *file, off_t offset, off_t len)
{
    int error = check_file(file);

    if (!error)
        error = check_range(offset, (uint64_t)len);
    return error ?: handle_sync(file, pages_at(offset, len), true);
}

int vmio_discard(vmio_file *file)
{
    return check_writable(file) ?: repair_mappings(file, handle_discard(file));
}

ssize_t vmio_resident(vmio_file *file, off_t offset, size_t count, unsigned char *states)
{
    int error = check_file(file) ?: check_buffer(states, count, offset);

    return error ?: (ssize_t)handle_residency(file, page_of((uint64_t)offset), count, states);
}
