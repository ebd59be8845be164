#include "disk.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "faults.h"
#include "scheduler.h"

#define MAX_DESCRIPTORS 256
#define SECTOR_BYTES 512

struct disk disk;

static struct descriptor {
    struct disk_file *file;
    int access;
    bool is_direct;
    bool has_error; /* of a buffered write; the next push or fsync reports it, whoever calls */
    unsigned calls;
} descriptors[MAX_DESCRIPTORS];

static void touch(struct disk_file *file)
{
    file->mtime = file->ctime = sim_wall_time();
}

/* Erasures are stable at once, but for the size. */
static void erase(struct disk_file *file, uint64_t start, uint64_t end)
{
    memset(file->bytes + start, 0, end - start);
    memset(file->stable_bytes + start, 0, end - start);
    for (uint64_t page = pages_for(start); page < page_of(end); page++)
        file->is_allocated[page] = false;
}

void disk_reset(void)
{
    for (size_t i = 0; i < COUNT_OF(disk.devices); i++)
        disk.devices[i] = (struct disk_device){GIB, NS_PER_MS / 10, SECTOR_BYTES};
    for (size_t i = 0; i < DISK_FILES; i++) {
        struct disk_file *file = &disk.files[i];
        model_reset(&file->model);
        erase(file, 0, FILE_BYTES);
        memset(file->is_volatile, 0, sizeof file->is_volatile);
        file->device = &disk.devices[i == DISK_FILES - 1];
        file->size = file->stable_size = file->losses = file->write_calls = 0;
        file->links = 1;
        touch(file);
    }
}

void disk_fill(struct disk_file *file, uint64_t size)
{
    erase(file, 0, FILE_BYTES);
    memcpy(file->bytes, model_fresh_bytes(), size);
    memcpy(file->stable_bytes, file->bytes, size);
    memset(file->is_allocated, true, pages_for(size));
    file->size = file->stable_size = size;
    touch(file);
    model_adopt(&file->model, file->bytes, size);
    disk_check_synced(file, 0, FILE_PAGES, file->model.now);
}

void disk_check_synced(struct disk_file *file, uint64_t first, uint64_t end, size_t since)
{
    struct model *model = &file->model;
    struct size_bounds sizes = model_sizes(model, since);
    uint64_t offset = first * PAGE_BYTES;

    for (uint64_t page = first; page < end; page++)
        model->synced_at[page] = max_u64(model->synced_at[page], since);
    model_check_synced(model, file->stable_bytes + offset, offset, (end - first) * PAGE_BYTES);
    model_check_synced(model, file->bytes + offset, offset, (end - first) * PAGE_BYTES);
    if (first == 0 && end == FILE_PAGES)
        sim_check(file->stable_size >= sizes.least && file->stable_size <= sizes.most);
    /* What lies past the stable size is lost too. */
    offset = clamp_u64(file->stable_size, offset, end * PAGE_BYTES);
    model_check_synced(model, model_zeros, offset, end * PAGE_BYTES - offset);
}

unsigned disk_open_descriptors(void)
{
    unsigned count = 0;

    for (int fd = 0; fd < MAX_DESCRIPTORS; fd++)
        count += descriptors[fd].file != NULL;
    return count;
}

/* Takes some time, during which the descriptor must stay open. */
static struct disk_file *visit(int fd, size_t bytes)
{
    struct disk_file *file = descriptors[fd].file;
    sim_check(file);
    struct disk_device *device = file->device;
    uint64_t ns = sim_random(device->latency_ns);

    if (bytes) {
        device->busy_until_ns =
            max_u64(device->busy_until_ns, sim_now()) + bytes * NS_PER_S / device->bytes_per_s;
        ns += device->busy_until_ns - sim_now();
    }
    descriptors[fd].calls++;
    sim_sleep(ns);
    descriptors[fd].calls--;
    return file;
}

/* The call took effect some time before its caller hears of it. */
static int leave(int fd, int result)
{
    visit(fd, 0);
    return result;
}

static void grow(struct disk_file *file, uint64_t size)
{
    file->size = max_u64(file->size, size);
    if (file->size > model_sizes(&file->model, file->model.now).most)
        sim_fail("the backing file is longer than it was made");
}

/* ---- Transfers ---- */

/* Returns how many bytes the call will move at most. */
static size_t transfer_bytes(int fd, const struct iovec *iov, int count, off_t offset)
{
    const struct disk_device *device = descriptors[fd].file->device;
    size_t unit = descriptors[fd].is_direct ? device->alignment : 1;
    size_t len = 0;

    for (int i = 0; i < count; i++) {
        sim_check(((uintptr_t)iov[i].iov_base | iov[i].iov_len | (size_t)offset) % unit == 0);
        len += iov[i].iov_len;
    }
    sim_check(len > 0 && (uint64_t)offset + len <= FILE_BYTES);
    /* A read may have begun before the descriptor's mode changed. */
    unit = descriptors[fd].access == O_WRONLY ? unit : max_u64(device->alignment, 1);
    if (device->cuts_transfers_short && len > unit && sim_random(3) == 0)
        return unit * (1 + sim_random(len / unit));
    return len;
}

static ssize_t disk_read(int fd, const struct iovec *iov, int count, off_t offset)
{
    size_t len = transfer_bytes(fd, iov, count, offset);
    const struct disk_file *file = visit(fd, len);

    sim_check(descriptors[fd].access != O_WRONLY);
    sim_log("  disk %td: read %ld+%zu", file - disk.files, offset, len);
    if (fault_strikes(FAULT_READ))
        return -EIO;
    len = min_u64(len, excess(file->size, (uint64_t)offset));
    for (size_t done = 0; done < len; done += iov++->iov_len)
        memcpy(iov->iov_base, file->bytes + offset + done, min_u64(iov->iov_len, len - done));
    return leave(fd, (int)len);
}

static uint64_t checksum(const struct iovec *iov, int count)
{
    uint64_t sum = 0;

    for (int i = 0; i < count; i++)
        for (size_t at = 0; at < iov[i].iov_len; at += 61)
            sum = sum * 31 + ((const uint8_t *)iov[i].iov_base)[at];
    return sum;
}

static ssize_t disk_write(int fd, const struct iovec *iov, int count, off_t offset)
{
    uint64_t start = (uint64_t)offset;
    uint64_t sum = checksum(iov, count);
    size_t len = transfer_bytes(fd, iov, count, offset);
    struct disk_file *file = visit(fd, len);

    sim_check(descriptors[fd].access != O_RDONLY);
    sim_log("  disk %td: write %lu+%zu", file - disk.files, start, len);
    file->write_calls++;
    if (checksum(iov, count) != sum)
        sim_fail("bytes changed under a write in flight");
    if (fault_strikes(FAULT_WRITE)) {
        if (descriptors[fd].is_direct || sim_random(2))
            return -EIO;
        descriptors[fd].has_error = true;
        file->losses += descriptors[fd].access == O_WRONLY; /* the cache has no copy of these */
        grow(file, start + len);
        return leave(fd, (int)len);
    }
    for (uint64_t page = page_of(start); page < pages_for(start + len); page++) {
        if (file->device->is_full && !file->is_allocated[page])
            len = excess(page * PAGE_BYTES, start);
        else
            file->is_allocated[page] = file->is_volatile[page] = true;
    }
    if (len == 0)
        return -ENOSPC;
    for (size_t done = 0; done < len; done += iov++->iov_len)
        memcpy(file->bytes + start + done, iov->iov_base, min_u64(iov->iov_len, len - done));
    model_check_stored(&file->model, file->bytes + start, start, len);
    grow(file, start + len);
    touch(file);
    return leave(fd, (int)len);
}

static bool take_error(int fd)
{
    bool had_error = descriptors[fd].has_error;

    descriptors[fd].has_error = false;
    return had_error;
}

/* As on Linux, a failure is reported once, and the next call succeeds without the data. */
static int disk_sync(int fd, bool data_only)
{
    struct disk_file *file = visit(fd, 0);
    bool fails = take_error(fd) || fault_strikes(FAULT_SYNC);
    uint8_t *to = fails ? file->bytes : file->stable_bytes;
    const uint8_t *from = fails ? file->stable_bytes : file->bytes;

    for (size_t page = 0; page < FILE_PAGES; page++)
        if (file->is_volatile[page])
            memcpy(to + page * PAGE_BYTES, from + page * PAGE_BYTES, PAGE_BYTES);
    memset(file->is_volatile, 0, sizeof file->is_volatile);
    sim_log("  disk %td: fsync%s", file - disk.files, fails ? " fails" : "");
    file->losses += fails;
    file->stable_size = fails ? file->stable_size : file->size;
    return leave(fd, fails ? -EIO : 0);
}

static int disk_push(int fd, off_t offset, off_t len)
{
    visit(fd, 0);
    return leave(fd, take_error(fd) ? -EIO : 0);
}

/* A store that fails to take the data at a close loses it, as at an fsync. */
static int disk_publish(int fd)
{
    if (sim_random(2))
        return disk_sync(fd, true);
    int error = disk_push(fd, 0, 0);
    descriptors[fd].file->losses += error != 0; /* the caller cannot tell whose write it was */
    return error;
}

static void disk_uncache(int fd, off_t offset, off_t len)
{
    sim_check(descriptors[fd].file);
}

/* ---- Sizes, times and descriptors ---- */

static int disk_truncate(int fd, off_t size)
{
    struct disk_file *file = visit(fd, 0);

    if (fault_strikes(FAULT_META))
        return -EIO;
    erase(file, (uint64_t)size, FILE_BYTES);
    file->size = 0;
    grow(file, (uint64_t)size);
    touch(file);
    return leave(fd, 0);
}

static bool take_room(struct disk_file *file, uint64_t start, uint64_t end)
{
    for (uint64_t page = page_of(start); page < pages_for(end); page++) {
        if (file->device->is_full && !file->is_allocated[page])
            return false;
        file->is_allocated[page] = true;
    }
    return true;
}

static int disk_allocate(int fd, int mode, off_t offset, off_t len)
{
    struct disk_file *file = visit(fd, 0);

    if (fault_strikes(FAULT_META))
        return -ENOSPC;
    if (mode & (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE))
        erase(file, (uint64_t)offset, (uint64_t)(offset + len));
    else if (!take_room(file, (uint64_t)offset, (uint64_t)(offset + len)))
        return -ENOSPC;
    if (!(mode & FALLOC_FL_KEEP_SIZE))
        grow(file, (uint64_t)(offset + len));
    touch(file);
    return leave(fd, 0);
}

static off_t disk_seek(int fd, off_t offset, int whence)
{
    const struct disk_file *file = visit(fd, 0);
    uint64_t at = (uint64_t)offset;

    if (fault_strikes(FAULT_META))
        return -EIO;
    if (at >= file->size)
        return -ENXIO;
    while (at < file->size && file->is_allocated[page_of(at)] != (whence == SEEK_DATA))
        at = (page_of(at) + 1) * PAGE_BYTES;
    return at >= file->size && whence == SEEK_DATA ? -ENXIO : (off_t)min_u64(at, file->size);
}

static int disk_set_times(int fd, const struct timespec times[2])
{
    struct disk_file *file = visit(fd, 0);

    if (fault_strikes(FAULT_META))
        return -EIO;
    touch(file);
    file->mtime = times[1];
    return leave(fd, 0);
}

static int disk_status(int fd, struct file_status *status)
{
    const struct disk_file *file = visit(fd, 0);

    *status = (struct file_status){
        .st.st_dev = (dev_t)(1 + file->device - disk.devices),
        .st.st_ino = (ino_t)(1 + file - disk.files),
        .st.st_mode = S_IFREG,
        .st.st_nlink = file->links,
        .st.st_uid = geteuid(),
        .st.st_size = (off_t)file->size,
        .st.st_mtim = file->mtime,
        .st.st_ctim = file->device->is_fuse ? file->mtime : file->ctime,
        .direct_alignment = file->device->alignment,
    };
    return leave(fd, fault_strikes(FAULT_META) ? -EIO : 0);
}

static int disk_traits(int fd, struct filesystem_traits *traits)
{
    const struct disk_device *device = descriptors[fd].file->device;

    *traits = (struct filesystem_traits){.local = !device->is_remote,
                                         .is_fuse = device->is_fuse,
                                         .reservation = device->reservation};
    return leave(fd, fault_strikes(FAULT_META) ? -EIO : 0);
}

static int disk_set_direct(int fd, bool direct)
{
    descriptors[fd].is_direct = direct;
    return leave(fd, 0);
}

static int disk_open(int dirfd, const char *path, int flags, mode_t mode)
{
    int fd = 0;

    sim_sleep(0);
    if (path[1] == 'w' && (flags & O_ACCMODE) != O_WRONLY)
        return -EACCES;
    if (fault_strikes(FAULT_META))
        return -EIO;
    while (descriptors[fd].file)
        sim_check(++fd < MAX_DESCRIPTORS);
    descriptors[fd] = (struct descriptor){&disk.files[path[0] - '0'], flags & O_ACCMODE};
    return fd;
}

static int disk_close(int fd)
{
    if (fd == ALARM_FD)
        return 0;
    visit(fd, 0);
    sim_check(descriptors[fd].calls == 0);
    descriptors[fd].file = NULL;
    return 0;
}

static void disk_name(int fd, char *buf, size_t size)
{
    sim_check(descriptors[fd].file);
    snprintf(buf, size, "%td", descriptors[fd].file - disk.files);
}

void disk_provide(struct system *system)
{
    system->open = disk_open;
    system->close = disk_close;
    system->status = disk_status;
    system->traits = disk_traits;
    system->set_direct = disk_set_direct;
    system->read = disk_read;
    system->write = disk_write;
    system->push = disk_push;
    system->uncache = disk_uncache;
    system->publish = disk_publish;
    system->sync = disk_sync;
    system->truncate = disk_truncate;
    system->allocate = disk_allocate;
    system->seek = disk_seek;
    system->set_times = disk_set_times;
    system->name = disk_name;
}
