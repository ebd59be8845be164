/* The files that a job has used, by the keys of their paths. None is ever forgotten. */
#pragma once

#include <limits.h>
#include <sys/types.h>

#include "util/page_range.h"

#define NO_FILE 0
#define MAX_VOLUMES 256

enum file_flag {
    FILE_NOREUSE = 1,
    FILE_RANDOM = 2,     /* by a rule */
    FILE_SEQUENTIAL = 4, /* by a rule */
    FILE_SCATTERED = 8,  /* as it is being used */
    FILE_MAPPED = 16,
    FILE_PAGES_OUT = 32, /* the kernel lets us page it out */
    FILE_TO_SURVEY = 64,
    FILE_REPORTED = 128, /* among those that are not governed */
};

struct job_file {
    uint64_t key;
    uint64_t inode_key;       /* 0 for one that is not governed, and for a directory */
    uint32_t pages, chunks;   /* its size; how many it has in the cache */
    uint32_t directory, name; /* an entry, and an offset into names */
    uint32_t hash_next;
    uint8_t flags, volume;
    int8_t scatter; /* see streams.c */
};

struct volume {
    dev_t device;
    uint32_t readahead_pages; /* the kernel's */
    bool has_backing_store;
    bool is_remote; /* the kernel may not count what is read from it */
};

struct catalog {
    struct job_file *files;
    uint32_t count, room;
    uint32_t *buckets;
    uint32_t bucket_count;
    char *names;
    uint32_t names_len, names_room;
    struct volume volumes[MAX_VOLUMES];
    unsigned volume_count;
};

uint32_t catalog_find(const struct catalog *catalog, uint64_t key);

/* It hides an older entry with this path. Returns NO_FILE if there is no room. */
uint32_t catalog_add(struct catalog *catalog, const char *path);

const char *catalog_path(const struct catalog *catalog, uint32_t file, char path[PATH_MAX]);

/* Returns the index of the file system that holds a path, or an error. */
int catalog_volume(struct catalog *catalog, const char *path, dev_t device);

/* Makes room for so many items in an array that doubles. Returns it, or NULL with the old one
 * intact. */
void *grow_array(void *array, uint32_t *room, uint64_t wanted, size_t item_bytes);
