#include "tier_disk.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "scheduler.h"
#include "tier/format.h"

#define DIRECTORY_FD 2000 /* its files have the next two */
#define SECTOR_BYTES 512

struct tier_disk tier_disk;

struct image {
    uint8_t bytes[TIER_DISK_BYTES]; /* zeros past the size */
    uint64_t size;
};

static struct stored_file {
    struct image now, synced, after_cut;
} files[2];

static struct system others;

static void resize(struct image *image, uint64_t size)
{
    memset(image->bytes + size, 0, excess(image->size, size));
    image->size = size;
}

static void copy(struct image *to, const struct image *from)
{
    resize(to, from->size);
    memcpy(to->bytes, from->bytes, from->size);
}

void tier_disk_reset(void)
{
    tier_disk = (struct tier_disk){NS_PER_MS / 10, TIER_DISK_BYTES};
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        resize(&files[i].now, 0);
        resize(&files[i].synced, 0);
    }
}

void tier_disk_cut(void)
{
    if (tier_disk.is_cut)
        return;
    sim_log("  the tier loses its power");
    tier_disk.is_cut = true;
    for (struct stored_file *file = files; file < files + COUNT_OF(files); file++) {
        uint64_t lost_one_in = UINT64_C(1) << sim_random(10);
        resize(&file->after_cut, sim_random(2) ? file->now.size : file->synced.size);
        for (uint64_t at = 0; at < file->after_cut.size; at += SECTOR_BYTES)
            memcpy(file->after_cut.bytes + at,
                   (sim_random(lost_one_in) ? file->now.bytes : file->synced.bytes) + at,
                   min_u64(SECTOR_BYTES, file->after_cut.size - at));
    }
}

void tier_disk_restart(void)
{
    for (size_t i = 0; tier_disk.is_cut && i < COUNT_OF(files); i++) {
        copy(&files[i].now, &files[i].after_cut);
        copy(&files[i].synced, &files[i].after_cut);
    }
    tier_disk.is_cut = false;
}

void tier_disk_damage(void)
{
    struct image *image = &files[sim_random(COUNT_OF(files))].now;
    uint64_t pages = page_of(image->size);

    if (pages == 0)
        return;
    /* The entries are at the end of the index. */
    uint8_t *page = image->bytes + (sim_random(2) ? pages - 1 : sim_random(pages)) * PAGE_BYTES;
    if (sim_random(16) == 0)
        resize(image, sim_random(image->size));
    else if (sim_random(2))
        page[sim_random(PAGE_BYTES >> sim_random(6))] ^= (uint8_t)(1U << sim_random(8));
    else
        memmove(page, image->bytes + sim_random(pages) * PAGE_BYTES, PAGE_BYTES);
}

/* ---- The calls ---- */

static struct stored_file *file_of(int fd)
{
    return &files[fd - DIRECTORY_FD - 1];
}

/* Returns whether the call fails. */
static bool visit(void)
{
    sim_sleep(sim_random(tier_disk.latency_ns));
    if (tier_disk.cut_one_in && sim_random(tier_disk.cut_one_in) == 0)
        tier_disk_cut();
    return tier_disk.fault_one_in && sim_random(tier_disk.fault_one_in) == 0;
}

static int on_open(int dirfd, const char *path, int flags, mode_t mode)
{
    if (dirfd == DIRECTORY_FD)
        return DIRECTORY_FD + (strcmp(path, TIER_INDEX_FILE) == 0 ? 1 : 2);
    return strcmp(path, "/tier") == 0 ? DIRECTORY_FD : others.open(dirfd, path, flags, mode);
}

static int on_close(int fd)
{
    return fd < DIRECTORY_FD ? others.close(fd) : 0;
}

static int on_status(int fd, struct file_status *status)
{
    if (fd < DIRECTORY_FD)
        return others.status(fd, status);
    *status = (struct file_status){
        .st.st_mode = fd == DIRECTORY_FD ? S_IFDIR : S_IFREG,
        .st.st_uid = geteuid(),
        .st.st_size = fd == DIRECTORY_FD ? 0 : (off_t)file_of(fd)->now.size,
        .direct_alignment = SECTOR_BYTES,
    };
    return 0;
}

static int on_set_direct(int fd, bool direct)
{
    return fd < DIRECTORY_FD ? others.set_direct(fd, direct) : 0;
}

static ssize_t on_read(int fd, const struct iovec *iov, int count, off_t offset)
{
    if (fd < DIRECTORY_FD)
        return others.read(fd, iov, count, offset);
    if (visit())
        return -EIO;

    const struct image *image = &file_of(fd)->now;
    size_t done = 0;
    for (int i = 0; i < count && (uint64_t)offset + done < image->size; i++) {
        size_t len = min_u64(iov[i].iov_len, image->size - (uint64_t)offset - done);
        memcpy(iov[i].iov_base, image->bytes + offset + done, len);
        done += len;
    }
    return (ssize_t)done;
}

static void grow(struct image *image, uint64_t size)
{
    bool is_growth = size > image->size;

    image->size = max_u64(image->size, size);
    sim_check(!is_growth || files[0].now.size + files[1].now.size <= tier_disk.limit_bytes);
}

static ssize_t on_write(int fd, const struct iovec *iov, int count, off_t offset)
{
    if (fd < DIRECTORY_FD)
        return others.write(fd, iov, count, offset);
    if (visit())
        return sim_random(2) ? -EIO : -ENOSPC;

    struct image *image = &file_of(fd)->now;
    grow(image, (uint64_t)offset + iov->iov_len);
    memcpy(image->bytes + offset, iov->iov_base, iov->iov_len);
    return visit() ? -EIO : (ssize_t)iov->iov_len;
}

static int on_sync(int fd, bool data_only)
{
    if (fd < DIRECTORY_FD)
        return others.sync(fd, data_only);
    bool fails = visit();
    struct stored_file *file = file_of(fd);
    if (fails)
        memcpy(file->now.bytes, file->synced.bytes, file->now.size);
    else
        copy(&file->synced, &file->now);
    return fails ? -EIO : 0;
}

static int on_truncate(int fd, off_t size)
{
    if (fd < DIRECTORY_FD)
        return others.truncate(fd, size);
    visit();
    grow(&file_of(fd)->now, (uint64_t)size);
    resize(&file_of(fd)->now, (uint64_t)size);
    return 0;
}

static void on_name(int fd, char *buf, size_t size)
{
    snprintf(buf, size, "/tier");
    if (fd < DIRECTORY_FD)
        others.name(fd, buf + 1, size - 1);
}

static int make_directory(const char *path, mode_t mode)
{
    return -EEXIST;
}

static int list(int fd, int (*visit_name)(void *context, const char *name), void *context)
{
    return visit_name(context, TIER_INDEX_FILE) ?: visit_name(context, TIER_DATA_FILE);
}

static int lock(int fd)
{
    return 0;
}

void tier_disk_provide(struct system *system)
{
    others = *system;
    system->open = on_open;
    system->close = on_close;
    system->status = on_status;
    system->set_direct = on_set_direct;
    system->read = on_read;
    system->write = on_write;
    system->sync = on_sync;
    system->truncate = on_truncate;
    system->name = on_name;
    system->make_directory = make_directory;
    system->list = list;
    system->lock = lock;
}
