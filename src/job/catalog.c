#include "job/catalog.h"

#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>

#include "run/channel.h"
#include "util/machine.h"

#define FIRST_ROOM 256

void *grow_array(void *array, uint32_t *room, uint64_t wanted, size_t item_bytes)
{
    uint64_t larger = clamp_u64(UINT64_C(2) * *room, max_u64(wanted, FIRST_ROOM), UINT32_MAX);

    if (wanted <= *room)
        return array;
    array = wanted <= larger ? reallocarray(array, larger, item_bytes) : NULL;
    if (array)
        *room = (uint32_t)larger;
    return array;
}

static uint32_t *bucket_of(const struct catalog *catalog, uint64_t key)
{
    return &catalog->buckets[key & (catalog->bucket_count - 1)];
}

uint32_t catalog_find(const struct catalog *catalog, uint64_t key)
{
    uint32_t file = catalog->bucket_count ? *bucket_of(catalog, key) : NO_FILE;

    while (file && catalog->files[file].key != key)
        file = catalog->files[file].hash_next;
    return file;
}

static void link_entry(struct catalog *catalog, uint32_t file)
{
    uint32_t *bucket = bucket_of(catalog, catalog->files[file].key);

    catalog->files[file].hash_next = *bucket;
    *bucket = file;
}

static bool grow_buckets(struct catalog *catalog)
{
    uint32_t count = (uint32_t)max_u64(UINT64_C(2) * catalog->bucket_count, FIRST_ROOM);
    uint32_t *buckets = count ? calloc(count, sizeof *buckets) : NULL;

    if (!buckets)
        return false;
    free(catalog->buckets);
    catalog->buckets = buckets;
    catalog->bucket_count = count;
    for (uint32_t file = 1; file <= catalog->count; file++)
        link_entry(catalog, file);
    return true;
}

static uint32_t add_entry(struct catalog *catalog, uint64_t key, uint32_t directory,
                          const char *name, size_t len)
{
    struct job_file *files =
        grow_array(catalog->files, &catalog->room, catalog->count + UINT64_C(2), sizeof *files);
    if (!files)
        return NO_FILE;
    catalog->files = files;
    char *text = grow_array(catalog->names, &catalog->names_room, catalog->names_len + len + 1, 1);
    if (!text)
        return NO_FILE;
    catalog->names = text;
    if (catalog->count >= catalog->bucket_count && !grow_buckets(catalog))
        return NO_FILE;

    files[++catalog->count] =
        (struct job_file){key, .directory = directory, .name = catalog->names_len};
    *(char *)mempcpy(text + catalog->names_len, name, len) = '\0';
    catalog->names_len += (uint32_t)len + 1;
    link_entry(catalog, catalog->count);
    return catalog->count;
}

/* A directory is stored once, with its last slash, so that no file has the same key. */
uint32_t catalog_add(struct catalog *catalog, const char *path)
{
    const char *name = basename(path);
    size_t len = (size_t)(name - path);
    uint64_t key = path_key(path, len);
    uint32_t directory = catalog_find(catalog, key) ?: add_entry(catalog, key, NO_FILE, path, len);

    if (!directory)
        return NO_FILE;
    return add_entry(catalog, path_key(path, strlen(path)), directory, name, strlen(name));
}

const char *catalog_path(const struct catalog *catalog, uint32_t file, char path[PATH_MAX])
{
    const struct job_file *entry = &catalog->files[file];

    snprintf(path, PATH_MAX, "%s%s",
             entry->directory ? catalog->names + catalog->files[entry->directory].name : "",
             catalog->names + entry->name);
    return path;
}

static bool is_remote(const struct statfs *filesystem)
{
    static const uint32_t types[] = {FUSE_SUPER_MAGIC, NFS_SUPER_MAGIC,  CIFS_SUPER_MAGIC,
                                     SMB2_SUPER_MAGIC, CEPH_SUPER_MAGIC, V9FS_MAGIC};

    for (size_t i = 0; i < COUNT_OF(types); i++)
        if ((uint32_t)filesystem->f_type == types[i])
            return true;
    return false;
}

int catalog_volume(struct catalog *catalog, const char *path, dev_t device)
{
    struct statfs filesystem;

    for (unsigned i = 0; i < catalog->volume_count; i++)
        if (catalog->volumes[i].device == device)
            return (int)i;
    if (catalog->volume_count == MAX_VOLUMES)
        return -ENOSPC;
    if (statfs(path, &filesystem))
        return -errno;
    catalog->volumes[catalog->volume_count] = (struct volume){
        .device = device,
        .readahead_pages = (uint32_t)page_of(device_readahead_bytes(major(device), minor(device))),
        .has_backing_store = has_backing_store(&filesystem),
        .is_remote = is_remote(&filesystem),
    };
    return (int)catalog->volume_count++;
}
