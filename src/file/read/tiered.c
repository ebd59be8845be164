#include "file/read/tiered.h"

#include "file/pages.h"
#include "file/write/state.h"

/*
 * Elsewhere another file, or another version, has another inode number or change time. FUSE stores
 * and FAT may make both up, so only we can know that a path has passed to a file of the same size
 * and modification time.
 */
static bool tells_files_apart(const struct device *device)
{
    return !device->traits.is_fuse && device->traits.letter_case != CASE_IGNORED;
}

static uint64_t likeness_of(const struct stat *st)
{
    return stamp_of(&(struct stat){.st_size = st->st_size, .st_mtim = st->st_mtim});
}

static struct tier_version version_of(const struct device *device, const struct stat *st)
{
    return (struct tier_version){
        .stamp = stamp_of(st),
        .number = tells_files_apart(device) ? st->st_ino : 0,
        .likeness = tells_files_apart(device) ? 0 : likeness_of(st),
        .ctime = st->st_ctim,
        .pages = pages_for((uint64_t)st->st_size),
    };
}

/* Whether another path may lead to it, and show nothing of a change at this one. */
static bool may_have_twins(const struct device *device, const struct stat *st)
{
    return !tells_files_apart(device) && (device->traits.letter_case != CASE_MATTERS ||
                                          (!S_ISDIR(st->st_mode) && st->st_nlink > 1));
}

static bool may_be_written_as_twin(const struct device *device, const struct stat *st)
{
    if (!may_have_twins(device, st))
        return false;
    list_for_each (struct writes, writes, &device->files->all_writes, all_link)
        if (writes->file->seen_stamp == stamp_of(st))
            return true;
    return false;
}

struct tier_name *tiered_name_of_path(const struct device *device, const char *path,
                                      const struct stat *st)
{
    struct tier_version version = version_of(device, st);

    if (may_be_written_as_twin(device, st))
        return NULL;
    return tier_name_path(device->files->tier, path, &version);
}

static bool is_in_ram(const void *file, uint64_t page)
{
    return pages_find(file, page) != NULL;
}

void tiered_attach(struct vmio_file *handle, struct tier_name *name)
{
    handle->tier_name = name;
    if (name && handle->file->page_count)
        tier_note_uses(name, is_in_ram, handle->file);
}

void tiered_open(struct vmio_file *handle, const struct stat *st)
{
    const struct device *device = handle->file->device;
    struct tier *tier = device->files->tier;

    if (!tier || !S_ISREG(st->st_mode))
        return;
    if (handle->writable) { /* from here on, its writes keep it from the tier */
        struct tier_change change;
        tiered_begin_change(device, &change, handle->backing->fd, NULL, st);
        tier_end_change(&change);
    } else if (!may_be_written_as_twin(device, st)) {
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
                         const char *name, const struct stat *st)
{
    change->fd = dirfd;
    change->name = name;
    change->is_directory = st && S_ISDIR(st->st_mode);
    change->has_twins = st && may_have_twins(device, st);
    change->likeness =
        change->has_twins && S_ISREG(st->st_mode) && st->st_size ? likeness_of(st) : 0;
    change->must_last = !tells_files_apart(device);
    tier_begin_change(device->files->tier, change);
}
