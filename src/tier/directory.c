/* The tier's directory and its two files. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "tier/state.h"
#include "util/error.h"
#include "util/path.h"

static int refuse_stranger(void *path, const char *name)
{
    static const char *const known[] = {".", "..", "lost+found", TIER_INDEX_FILE, TIER_DATA_FILE};

    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (strcmp(name, known[i]) == 0)
            return 0;
    return fail(-ENOTEMPTY,
                "tier.dir %s holds other files, such as %s; give it a directory of its own",
                (const char *)path, name);
}

static int check_owner(const struct stat *st, const char *path, const char *name)
{
    if (st->st_uid != geteuid())
        return fail(-EPERM, "%s%s belongs to another user, so it cannot hold the tier", path, name);
    if (st->st_mode & (S_ISDIR(st->st_mode) ? S_IWGRP | S_IWOTH : S_IRWXG | S_IRWXO))
        return fail(
            -EPERM,
            "%s%s is open to other users, so it cannot hold the tier; \"chmod go=\" closes it",
            path, name);
    return 0;
}

static int check_place(const struct tier *tier)
{
    char path[PATH_MAX];

    tier->cache->system->name(tier->directory, path, sizeof path);
    if (*tier->owner.source && path_within(path, tier->owner.source))
        return fail(-EINVAL, "tier.dir %s lies within the source", path);
    return 0;
}

static int open_directory(struct tier *tier, const char *path)
{
    const struct system *system = tier->cache->system;
    struct file_status status;
    int error = system->make_directory(path, S_IRWXU);
    if (error && error != -EEXIST)
        return fail_errno(error, "cannot create tier.dir %s", path);

    tier->directory = system->open(AT_FDCWD, path, O_RDONLY | O_DIRECTORY, 0);
    error = tier->directory < 0 ? tier->directory : system->status(tier->directory, &status);
    if (error)
        return fail_errno(error, "cannot open tier.dir %s", path);
    error = system->list(tier->directory, refuse_stranger, (void *)path);
    if (error)
        return error == -ENOTEMPTY ? error : fail_errno(error, "cannot list tier.dir %s", path);
    error = system->lock(tier->directory);
    if (error == -EWOULDBLOCK)
        return fail(-EBUSY, "tier.dir %s is in use by another cache", path);
    if (error)
        return fail_errno(error, "cannot lock tier.dir %s", path);
    return check_place(tier) ?: check_owner(&status.st, path, "");
}

/* name begins with a slash. */
static int open_file(struct tier *tier, const char *path, const char *name, struct tier_file *file)
{
    const struct system *system = tier->cache->system;
    struct file_status status;

    file->fd = system->open(tier->directory, name + 1, O_RDWR | O_CREAT | O_NOFOLLOW | O_NONBLOCK,
                            S_IRUSR | S_IWUSR);
    int error = file->fd < 0 ? file->fd : system->status(file->fd, &status);
    if (error)
        return fail_errno(error, "cannot open %s%s", path, name);
    if (!S_ISREG(status.st.st_mode) || status.st.st_nlink > 1)
        return fail(-EINVAL, "%s%s is not a regular file with one name", path, name);

    file->alignment = status.direct_alignment;
    if (!file->alignment || file->alignment > PAGE_BYTES || system->set_direct(file->fd, true)) {
        file->alignment = 0;
        system->set_direct(file->fd, false);
    }
    return check_owner(&status.st, path, name);
}

int directory_claim(struct tier *tier, const char *path)
{
    return open_directory(tier, path) ?: open_file(tier, path, "/" TIER_INDEX_FILE, &tier->index)
                                       ?: open_file(tier, path, "/" TIER_DATA_FILE, &tier->data);
}

void directory_release(struct tier *tier)
{
    const int fds[] = {tier->data.fd, tier->index.fd, tier->directory};

    for (size_t i = 0; i < COUNT_OF(fds); i++)
        if (fds[i] >= 0)
            tier->cache->system->close(fds[i]);
}

bool tier_peek_source(const struct system *system, const char *directory, char source[PATH_MAX])
{
    struct tier_header header;

    snprintf(source, PATH_MAX, "%s/" TIER_INDEX_FILE, directory);
    int fd = system->open(AT_FDCWD, source, O_RDONLY | O_NOFOLLOW | O_NONBLOCK, 0);
    if (fd < 0)
        return false;
    bool is_sound =
        system->read(fd, &(struct iovec){&header, sizeof header}, 1, 0) == sizeof header &&
        format_check_header(&header, header.source) == HEADER_SOUND;
    system->close(fd);
    if (is_sound)
        memcpy(source, header.source, sizeof header.source);
    return is_sound;
}

struct transfer tier_file_transfer(const struct tier *tier, const struct tier_file *file,
                                   struct iovec *iov, uint64_t first_page, uint64_t pages)
{
    return (struct transfer){
        .system = tier->cache->system,
        .fd = file->fd,
        .mode = file->alignment ? TRANSFER_DIRECT : TRANSFER_BUFFERED,
        .alignment = file->alignment,
        .user = NO_USER,
        .iov = iov,
        .offset = (off_t)(first_page * PAGE_BYTES),
        .needed_bytes = pages * PAGE_BYTES,
    };
}

static int move_pages(struct tier *tier, struct tier_file *file, void *bytes,
                      struct page_range pages, bool is_write)
{
    struct iovec iov;
    struct transfer transfer =
        tier_file_transfer(tier, file, &iov, pages.first, pages.end - pages.first);

    transfer.is_write = is_write;
    transfer_append(&transfer, bytes, transfer.needed_bytes);
    cache_unlock(tier->cache);
    transfer_perform(&transfer);
    cache_lock(tier->cache);
    if (transfer.refuses_direct)
        file->alignment = 0;
    return transfer.error;
}

int tier_file_read(struct tier *tier, struct tier_file *file, void *bytes, struct page_range pages)
{
    return move_pages(tier, file, bytes, pages, false);
}

int tier_file_write(struct tier *tier, struct tier_file *file, void *bytes, struct page_range pages)
{
    int error = move_pages(tier, file, bytes, pages, true);
    uint64_t written_bytes = error ? 0 : (pages.end - pages.first) * PAGE_BYTES;

    tier->prefix->usage.written_bytes += written_bytes;
    cache_count(tier->cache, TIER_WRITTEN_BYTES, written_bytes);
    return error;
}

int tier_file_sync(struct tier *tier, const struct tier_file *file)
{
    cache_unlock(tier->cache);
    int error = tier->cache->system->sync(file->fd, true);
    cache_lock(tier->cache);
    return error;
}

int tier_file_truncate(struct tier *tier, const struct tier_file *file, uint64_t pages)
{
    cache_unlock(tier->cache);
    int error = tier->cache->system->truncate(file->fd, (off_t)(pages * PAGE_BYTES));
    cache_lock(tier->cache);
    return error;
}
