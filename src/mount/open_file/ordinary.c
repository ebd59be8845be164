/* The data of an ordinary open file, which is in the engine. */
#include <unistd.h>

#include "mount/kernel_cache/kernel_cache.h"

static ssize_t read_bytes(struct open_file *file, void *buf, size_t len, uint64_t offset)
{
    return handle_read(file->handle, buf, len, offset);
}

static ssize_t write_bytes(struct open_file *file, const struct iovec *bytes, uint64_t *offset,
                           bool appends)
{
    return handle_write(file->handle, bytes, bytes->iov_len, offset, appends);
}

static int sync_range(struct open_file *file, struct page_range range, bool data_only)
{
    return handle_sync(file->handle, range, data_only);
}

static int flush(struct open_file *file)
{
    return file->writes_on_close ? handle_publish(file->handle) : handle_reserve(file->handle);
}

static int set_size(struct open_file *file, uint64_t size)
{
    return handle_truncate(file->handle, size);
}

static int allocate(struct open_file *file, int mode, uint64_t offset, uint64_t len)
{
    return handle_allocate(file->handle, mode, offset, len);
}

/*
 * The kernel writes its dirty pages before it drops them. That is safe here, since it keeps writers
 * out while it seeks. An end that is an error means the end of the file.
 */
static void collect_pages(struct open_file *file, off_t start, off_t end)
{
    notify_drop_pages(file->mount,
                      &(struct front_range){file->inode, start, end < 0 ? 0 : end - start});
}

/* What is a hole to the engine may have data in the kernel's pages. */
static off_t seek_past_dirty(struct open_file *file, uint64_t offset, int whence)
{
    off_t found = handle_seek(file->handle, offset, whence);

    if (whence == SEEK_DATA || found == -ENXIO) {
        if (found == (off_t)offset || (found < 0 && found != -ENXIO))
            return found;
        collect_pages(file, (off_t)offset, found);
        found = handle_seek(file->handle, offset, whence);
    }
    for (off_t checked = -1; whence == SEEK_HOLE && found >= 0 && found != checked;) {
        checked = found;
        off_t data = handle_seek(file->handle, (uint64_t)found, SEEK_DATA);
        if (data != found)
            collect_pages(file, found, data);
        found = handle_seek(file->handle, offset, whence);
    }
    return found;
}

static off_t seek(struct open_file *file, uint64_t offset, int whence)
{
    mount_lock(file->mount);
    bool may_be_dirty = front_may_be_dirty(file->inode);
    mount_unlock(file->mount);
    return may_be_dirty ? seek_past_dirty(file, offset, whence)
                        : handle_seek(file->handle, offset, whence);
}

const struct data_operations ordinary_operations = {read_bytes, write_bytes, sync_range, flush,
                                                    set_size,   allocate,    seek};
