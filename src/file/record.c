/*
 * Finds a backing file's record by its inode number.
 *
 * A record that nobody uses outlives its descriptors, and its number may pass to a new file. The
 * birth time tells the two apart. Where numbers are weak, two files may even have one at once, and
 * the file handle takes the birth time's place. A tree has decided already which file it opens
 * (meta/identity/), gives it a number of its own, and is the record's owner.
 */
#include <limits.h>
#include <stdlib.h>

#include "cache/budget.h"
#include "file/files.h"
#include "file/pages.h"
#include "file/write/state.h"
#include "io/same_inode.h"

/* All the nodes of a block device are one file, and no file system has this inode. */
#define BLOCK_DEVICE_INODE 0

struct wanted {
    uint64_t number, birth;
    uint32_t path_hash;
    void *owner;
    bool has_links;
};

static struct file *find(const struct device *device, uint64_t number)
{
    return (struct file *)treap_find(device->records, number);
}

struct file *file_find(const struct files *files, const struct stat *st)
{
    const struct device *device = device_find(files, st->st_dev);

    return device ? find(device, st->st_ino) : NULL;
}

struct stat file_identity(const struct file *file)
{
    return (struct stat){.st_dev = file->device->id, .st_ino = file->node.key};
}

static struct file *add(struct device *device, uint64_t number)
{
    struct file *file = heap_alloc(&device->files->cache->records, sizeof *file);

    if (file) {
        file->node.key = number;
        file->device = device;
        treap_insert(&device->records, &file->node);
    }
    return file;
}

struct file *file_add_known(struct device *device, uint64_t number, int64_t birth_ns)
{
    struct file *file = add(device, number);

    if (file) {
        file->birth = device->traits.has_weak_numbers ? 0 : (uint64_t)birth_ns;
        file->refs++;
    }
    return file;
}

/* ---- Ending ---- */

static void disown(struct file *file)
{
    void *owner = file->owner;

    file->owner = NULL;
    if (owner)
        file->device->files->release_owner(owner);
}

void file_clear_rules(struct file *file)
{
    struct heap *heap = &cache_of(file)->records;

    ranges_clear(&file->pins, heap);
    ranges_clear(&file->nosync, heap);
    ranges_clear(&file->held_back, heap);
    file->by_rule = 0;
}

/* Nobody uses it. */
static void empty(struct file *file)
{
    file->refs++;
    file->stamp = file->seen_stamp = 0;
    file->is_anonymous = file->is_unlinked = false;
    pages_drop_rest(file, DROP_CLEAN);
    file_clear_rules(file);
    file->refs--;
}

void file_forget_if_unused(struct file *file)
{
    if (file->refs || file->page_count || file->pins.root || file->nosync.root ||
        file->held_back.root)
        return;
    treap_remove(&file->device->records, &file->node);
    disown(file);
    heap_free(&cache_of(file)->records, file, sizeof *file);
}

struct emptying {
    struct job job;
    struct file *file;
};

static void empty_on_pool(struct job *job)
{
    struct emptying *emptying = CONTAINER_OF(job, struct emptying, job);
    struct file *file = emptying->file;
    struct files *files = file->device->files;

    free(emptying);
    cache_lock(files->cache);
    pages_drop_in_turns(file, ALL_PAGES, DROP_CLEAN);
    file->refs--;
    empty(file);
    file_forget_if_unused(file);
    if (--files->emptyings == 0)
        cache_wake(files->cache, &files->emptyings);
    cache_unlock(files->cache);
}

bool file_end_later(struct file *file)
{
    struct files *files = file->device->files;

    if (!pages_are_many(file) || files->stopping)
        return false;
    struct emptying *emptying = malloc(sizeof *emptying);
    if (!emptying)
        return false;

    *emptying = (struct emptying){{.run = empty_on_pool}, file};
    file->refs++;
    files->emptyings++;
    file_give_up_number(file);
    pool_submit(&files->cache->queue.pool, &emptying->job);
    return true;
}

void file_put(struct file *file)
{
    if (--file->refs == 0 && file->is_unreachable && !file_end_later(file))
        empty(file);
    file_forget_if_unused(file);
}

void files_disown(struct files *files, const struct stat *st, const void *owner)
{
    struct file *file = file_find(files, st);

    if (!file || file->owner != owner)
        return;
    disown(file);
    file->is_unreachable = true;
    file->refs++;
    file_put(file);
}

void file_give_up_number(struct file *file)
{
    struct device *device = file->device;

    disown(file);
    file->is_unreachable = true;
    treap_remove(&device->records, &file->node);
    do
        file->node.key = mix64(file->node.key + 1);
    while (find(device, file->node.key));
    treap_insert(&device->records, &file->node);
    if (file->writes) {
        treap_remove(&device->written, &file->writes->node);
        file->writes->node.key = file->node.key;
        treap_insert(&device->written, &file->writes->node);
    }
}

void files_supersede(struct files *files, const struct stat *st)
{
    struct file *file = file_find(files, st);

    if (!file)
        return;
    file->refs++;
    file_give_up_number(file);
    file_put(file);
}

/* ---- Finding ---- */

static bool is_wanted(const struct file *file, const struct wanted *wanted)
{
    const struct filesystem_traits *traits = &file->device->traits;

    if (!traits->has_weak_numbers)
        return file->refs || file->birth == wanted->birth;
    if (wanted->owner && file->owner)
        return file->owner == wanted->owner;
    if (file->birth == wanted->birth &&
        (file->birth || file->refs || (traits->local && !wanted->has_links)))
        return true;
    /* The kernel may have forgotten it meanwhile. The stamp will be checked too. */
    return !file->refs && file->path_hash == wanted->path_hash;
}

static struct file *find_or_add(struct device *device, const struct wanted *wanted)
{
    uint64_t second_number = mix64(wanted->number ^ wanted->birth);
    struct file *file = NULL;

    if (device->traits.has_weak_numbers && !wanted->owner && (file = find(device, second_number)))
        return file;
    if (!(file = find(device, wanted->number)))
        return add(device, wanted->number);
    if (file->is_block_device || is_wanted(file, wanted))
        return file;

    if (!wanted->owner && (file->refs || file->owner))
        return add(device, second_number);
    if (file->refs) {
        file_give_up_number(file);
        return add(device, wanted->number);
    }
    if (file_end_later(file))
        return add(device, wanted->number);
    empty(file);
    disown(file);
    return file;
}

static uint32_t hash_path(const struct system *system, int fd)
{
    char path[PATH_MAX];
    uint64_t hash = 0;

    system->name(fd, path, sizeof path);
    for (const char *at = path; *at; at++)
        hash = mix64(hash + (unsigned char)*at);
    return (uint32_t)hash;
}

/* An overlay's hard links in a lower layer share a number, and part at the first change. Sleeps. */
static bool is_namesake_in_use(struct files *files, int fd, const struct stat *st)
{
    struct backing *backing = files_backing(files, st);
    if (!backing)
        return false;

    backing_get(backing);
    cache_unlock(files->cache);
    bool is_same = is_same_inode(backing->fd, fd);
    cache_lock(files->cache);
    backing_put(files->cache, backing);
    return !is_same;
}

int file_get(struct files *files, int fd, const struct file_status *status, void *owner,
             struct file **result)
{
    bool is_block_device = S_ISBLK(status->st.st_mode);
    struct wanted wanted = {is_block_device ? BLOCK_DEVICE_INODE : status->st.st_ino,
                            (uint64_t)status->birth_ns, 0, owner, status->st.st_nlink > 1};
    struct file *file = NULL;
    struct device *device;
    int error = device_get(files, fd, is_block_device ? status->st.st_rdev : status->st.st_dev,
                           status->mount_id, &device);
    if (error)
        return error;

    if (device->traits.has_weak_numbers) {
        wanted.birth = files->cache->system->handle_hash(fd);
        wanted.path_hash = hash_path(files->cache->system, fd);
        if (!owner && !wanted.birth && wanted.has_links &&
            is_namesake_in_use(files, fd, &status->st))
            wanted.birth = wanted.path_hash | 1U;
    }
    while (!error && !(file = find_or_add(device, &wanted)))
        error = budget_wait(files->cache);
    if (!file)
        return error;
    if (!file->refs) /* its users read this without the lock */
        file->is_block_device = is_block_device;
    file->birth = wanted.birth;
    file->path_hash = wanted.path_hash;
    file->refs++;
    *result = file;
    return 0;
}
