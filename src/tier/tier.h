/*
 * The tier: a second level of the cache, in a directory on a local disk. docs/tier.md has its
 * format.
 *
 * It holds only copies of what the source has. Each extent's checksum is seeded with the file, its
 * version and the offset, and is checked at every read. So nothing needs a journal or an order of
 * writes: a torn, lost, reused or misplaced extent is a miss.
 *
 * Every call needs the cache's lock, and keeps it, unless it says otherwise.
 */
#pragma once

#include "cache/cache.h"
#include "util/list.h"

#define TIER_BLOCK_PAGES 32 /* an extent lies within one such block of its file */
#define TIER_READ_EXTENTS 16
#define TIER_PATIENCE_NS (3 * NS_PER_S) /* with a disk that may have stalled */

struct tier;

struct tier_owner {
    const char *source;             /* the directory whose files it holds, or "" for any */
    void (*warn)(const char *text); /* hears once of each kind of trouble; may be NULL */
    /* Takes memory out of the budget, or gives it back. Is called without the lock. */
    int (*set_aside)(struct cache *cache, int64_t bytes);
};

/* ---- tier.c ---- */

/* These two are called without the lock. *result is NULL if there is to be no tier. */
int tier_open(struct cache *cache, const struct tier_owner *owner, struct tier **result);
void tier_close(struct tier *tier);

/* Ends its threads. Returns false if they still wait for the disk, as tier_close would. Sleeps. */
bool tier_stop(struct tier *tier, uint64_t deadline_ns);

/* For its reads, and for whoever waits for room in it. Needs no lock. */
struct queue *tier_queue(struct tier *tier);

/* Needs no lock. The source's path, which is empty for a library's cache. */
const char *tier_source(const struct tier *tier);

/* ---- directory.c ---- */

/* The same for a tier that is not open. Returns false if there is none. */
bool tier_peek_source(const struct system *system, const char *directory, char source[PATH_MAX]);

/* ---- tier.c, with the lock ---- */

int tier_check_options(const struct options *options);

/* Grows or shrinks to the cache's options. If it cannot, they get the old size again. Sleeps. */
int tier_follow_options(struct tier *tier);

/* It will not call set_aside again. Sleeps. */
void tier_stop_growing(struct tier *tier);

uint64_t tier_capacity_pages(const struct tier *tier);
uint64_t tier_used_bytes(const struct tier *tier);
uint64_t tier_memory_bytes(const struct tier *tier);

/* ---- record.c ---- */

/* Makes what it holds last through a crash, unless its disk takes too long. Sleeps. */
void tier_flush(struct tier *tier);

/* These see to it that nothing, or no listing, that was dropped returns after a crash. Sleep. */
int tier_commit_drops(struct tier *tier);
int tier_commit_listings(struct tier *tier);

/* ---- names.c ---- */

/* One version of the file at one path. */
struct tier_name;

struct tier_version {
    uint64_t stamp;
    uint64_t number;   /* of the inode, where that lasts; otherwise 0 */
    uint64_t likeness; /* in that case, a hash of what all the file's names show; otherwise 0 */
    struct timespec ctime;
    uint64_t pages;
};

/* Returns NULL if the tier cannot hold the file. */
struct tier_name *tier_name_path(struct tier *tier, const char *path,
                                 const struct tier_version *version);
struct tier_name *tier_name_descriptor(struct tier *tier, int fd,
                                       const struct tier_version *version);
void tier_name_get(struct tier_name *name);
void tier_name_put(struct tier_name *name); /* may be NULL */

/* Whether it is still the name of the version that has this stamp. */
bool tier_name_is_valid(const struct tier_name *name, uint64_t stamp);

/* Whether no write can be under way that the version's times already show. */
bool tier_name_is_settled(const struct tier_name *name);
bool tier_name_was_settled_at(const struct tier_name *name, uint64_t wall_ns);

/* At an open: RAM hides its hits, but the tier should still have those pages after a restart. */
void tier_note_uses(struct tier_name *name, bool (*is_in_ram)(const void *file, uint64_t page),
                    const void *file);

/*
 * From now on its pages enter whatever the policy thinks, and their reader waits for the disk. If
 * is_kept, they are never evicted, and neither are those of the range that are held already.
 */
void tier_want(struct tier_name *name, struct page_range range, bool is_kept);
void tier_keep_none(struct tier *tier);

/* Drops what is held of this version. */
void tier_drop(struct tier_name *name);

/*
 * A change at a path. Afterwards another file may be there with the same size and times, so what
 * was held for the path is dropped, and nothing is named there until the change has ended.
 */
struct tier_change {
    int fd;
    const char *name; /* in the directory fd, or NULL for the file fd itself */
    bool is_directory;
    bool must_last;    /* the source's times and numbers may not show it after a crash */
    bool has_twins;    /* other paths may lead to it too */
    uint64_t likeness; /* of a file that has them, or 0 */

    struct list link;
    char path[PATH_MAX];
};

/* tier may be NULL. Sleeps. */
void tier_begin_change(struct tier *tier, struct tier_change *change);
void tier_end_change(struct tier_change *change);

/* For a change that has happened already. path is within the source. */
void tier_forget_path(struct tier *tier, const char *path);

/* ---- listings.c: what is known of a directory, in pages that the tier does not look into ---- */

/* Returns NULL during a change at the path. */
struct tier_name *tier_name_listing(struct tier *tier, const char *path);

uint64_t tier_name_version(const struct tier_name *name);

/* Reads up to a block from a page on, and returns how many pages, or 0. Sleeps. */
uint32_t tier_read_listing(struct tier_name *name, uint64_t page, char *bytes);

/* The pages lie in one block, and page 0 replaces all. Sleeps if it may wait. */
bool tier_write_listing(struct tier_name *name, struct page_range pages, const char *bytes,
                        bool may_wait);

void tier_drop_listing(struct tier *tier, const char *path);

/* Those at and below the path. */
void tier_outdate_listings(struct tier *tier, const char *path);

/* A number for listings to keep beside their hard links. The second call changes it. */
uint32_t tier_links_salt(const struct tier *tier);
void tier_outdate_links(struct tier *tier);

/* ---- read.c ---- */

/* Whole extents that follow each other, both in their file and in the tier. */
struct tier_read {
    struct page_range pages;
    uint32_t slot;
    uint32_t count;
    struct tier_read_extent {
        uint64_t checksum;
        uint32_t id;
        uint8_t pages;
        bool is_sound;
    } extents[TIER_READ_EXTENTS];
};

/* The first page of the range that can be read, or its end. */
uint64_t tier_next_held(struct tier_name *name, struct page_range range);

/* The first page of the range that is neither held nor on its way, or its end. */
uint64_t tier_next_missing(struct tier_name *name, struct page_range range);

/* Begins with the extent of the range's first page. Returns false if there is none. */
bool tier_plan_read(struct tier_name *name, struct page_range range, uint32_t max_pages,
                    struct tier_read *read);

/* The read's transfer, with no memory yet. */
struct transfer tier_transfer(const struct tier_name *name, const struct tier_read *read,
                              struct iovec *iov);

/* Needs no lock. frames has one for each page of the read. */
void tier_check_read(const struct tier_name *name, struct tier_read *read, const uint32_t *frames);

/* Returns whether all of it may be used. What failed is no longer held. */
bool tier_end_read(struct tier_name *name, const struct tier_read *read, int error);

/* ---- admission.c ---- */

/* Whether the pages near those that were last offered are welcome too. */
bool tier_is_admitting(const struct tier_name *name);

/* ---- fill.c ---- */

/*
 * Waits for room, as far as that costs the readers little. Returns what to offer next, which is
 * empty if it would have to wait and may not.
 */
struct page_range tier_await_room(struct tier_name *name, struct page_range pages, bool may_wait);

/* Offers pages as the source has them. Drops the lock to copy those that it takes. */
void tier_offer(struct tier_name *name, struct page_range pages, const uint32_t *frames);

enum tier_admission {
    ADMIT_BY_POLICY,
    ADMIT_ALWAYS,
};

void tier_offer_as(struct tier_name *name, struct page_range pages, const uint32_t *frames,
                   enum tier_admission admission);

/* Whether so many pages could be on their way to its disk without a wait. */
bool tier_has_room(const struct tier *tier, uint64_t pages);

/* Whether its disk has little left to write. */
bool tier_is_keeping_up(const struct tier *tier);
