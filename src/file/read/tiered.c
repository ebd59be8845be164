#include "file/read/tiered.h"

/*
 * Elsewhere another file, or another version, has another inode number or change time. FUSE stores
 * and FAT may make both up, so only we can know that a path has passed to a file of the same size
 * and modification time.
 */
static bool tells_files_apart(const struct device *device)
{
    return !device->traits.is_fuse && device->traits.letter_case != CASE_IGNORED;
}

static struct tier_version version_of(const struct device *device, const struct stat *st)
{
    return (struct tier_version){stamp_of(st), tells_files_apart(device) ? st->st_ino : 0,
                                 st->st_ctim};
}

struct tier_name *tiered_name_of_path(const struct device *device, const char *path,
                                      const struct stat *st)
{
    struct tier_version version = version_of(device, st);

    return tier_name_path(device->files->tier, path, &version);
}

void tiered_attach(struct vmio_file *handle, struct tier_name *name)
{
    handle->tier_name = name;
    if (name && handle->file->page_count > page_of(handle->file->disk_size) / 2)
        tier_note_use(name);
}

void tiered_open(struct vmio_file *handle, const struct stat *st)
{
    const struct device *device = handle->file->device;
    struct tier *tier = device->files->tier;

    if (!tier || !S_ISREG(st->st_mode))
        return;
    if (handle->writable) { /* from here on, its writes keep it from the tier */
        struct tier_change change;
        tiered_begin_change(device, &change, handle->backing->fd, NULL, false);
        tier_end_change(&change);
    } else {
        struct tier_version version = version_of(device, st);
        tiered_attach(handle, tier_name_descriptor(tier, handle->backing->fd, &version));
    }
}

bool tiered_holds(struct vmio_file *handle, uint64_t page)
{
    struct tier_name *name = tiered_name(handle);

    return name && tier_next_held(name, (struct page_range){page, page + 1}) == page;
}

bool tiered_is_current(const struct file *file, const struct tier_name *name)
{
    return !file->writes && !file->is_suspect && tier_name_is_valid(name, file->stamp);
}

struct tier_name *tiered_name(struct vmio_file *handle)
{
    struct tier_name *name = handle->tier_name;

    if (!name || tier_name_is_valid(name, handle->file->seen_stamp))
        return name && tiered_is_current(handle->file, name) ? name : NULL;
    /* It has changed while open, so what was read last may be of the next version already. */
    tier_drop(name);
    tier_name_put(name);
    handle->tier_name = NULL;
    return NULL;
}

void tiered_begin_change(const struct device *device, struct tier_change *change, int dirfd,
                         const char *name, bool is_directory)
{
    change->fd = dirfd;
    change->name = name;
    change->is_directory = is_directory;
    change->must_last = !tells_files_apart(device);
    tier_begin_change(device->files->tier, change);
}
