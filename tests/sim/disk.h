/*
 * The simulated disks. A write lands in a volatile layer, which an fsync makes stable and a failed
 * fsync forgets. A power cut may keep any mixture of the two, so whatever enters either layer is
 * checked against the model at once: that is a power cut at every I/O, with every outcome.
 *
 * File N has the path "N". Under the path "Nw" it can be opened only for writing.
 */
#pragma once

#include "io/system.h"
#include "model.h"

#define DISK_FILES 3

struct disk_device {
    uint64_t bytes_per_s, latency_ns;
    uint32_t alignment; /* 0 if it has no direct I/O */
    bool cuts_transfers_short;
    bool is_remote;
    bool is_fuse; /* and shows the modification time as the change time */
    enum reservation reservation;
    bool is_full; /* writes to pages that have no space yet give -ENOSPC */
    uint64_t busy_until_ns;
};

struct disk_file {
    struct model model;
    struct disk_device *device;
    uint8_t bytes[FILE_BYTES], stable_bytes[FILE_BYTES];
    bool is_volatile[FILE_PAGES], is_allocated[FILE_PAGES];
    uint64_t size, stable_size;
    struct timespec mtime, ctime;
    unsigned links;
    uint64_t losses; /* times that it accepted data and then lost it */
    uint64_t write_calls;
};

struct disk {
    struct disk_device devices[2]; /* the last file is on the second */
    struct disk_file files[DISK_FILES];
};

extern struct disk disk;

/* Empty files on fast devices. */
void disk_reset(void);

/* Gives a file synced contents, behind the cache's back. */
void disk_fill(struct disk_file *file, uint64_t size);

/* Called when the engine says that a range of pages, as they were at since, is stable. */
void disk_check_synced(struct disk_file *file, uint64_t first, uint64_t end, size_t since);

unsigned disk_open_descriptors(void);

/* Fills in the members for backing files. */
void disk_provide(struct system *system);
