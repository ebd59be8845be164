/*
 * Reading directories. One that is too large for the budget is read several times, each time for
 * as wide a range of hashes as fits.
 */
#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cache/budget.h"
#include "meta/tree.h"

#define READ_BYTES 32768
#define PROBED_BYTES 256 /* of each read: a few names */

static int add_name(struct directory *directory, const struct dirent64 *found, uint16_t volume)
{
    struct vmio_tree *tree = directory->node->tree;
    struct heap *heap = &tree->cache->meta;
    struct entry_key key = tree_key(tree, found->d_name);
    uint64_t max_bytes = directory_max_bytes(tree);

    /* An entry that is there already is at least as recent as this listing. */
    struct entry *known = entries_find(&directory->entries, &key);
    if (known)
        known->is_unlisted = false;
    while (directory_covers(directory, key.hash) && !known) {
        struct entry *entry = directory->entries.bytes < max_bytes
                                  ? entries_add(&directory->entries, heap, &key)
                                  : NULL;
        if (entry) {
            entry->inode = found->d_ino;
            entry->mode = (uint16_t)DTTOIF(found->d_type);
            entry->volume = volume & (MAX_VOLUMES - 1);
            entry->flags = found->d_type == DT_UNKNOWN ? ENTRY_UNVERIFIED : 0;
            break;
        }
        directory->known_end =
            min_u64(directory->known_end, entries_drop_last_block(&directory->entries, heap));
        if (directory->known_end <= directory->known_first)
            return -ENOMEM;
    }
    return 0;
}

static int read_names(struct directory *directory, int fd, uint16_t volume)
{
    char *buffer = malloc(READ_BYTES);
    int error = buffer ? 0 : -ENOMEM;

    while (!error) {
        int len = BACKING_CALL(directory->node->tree, getdents64(fd, buffer, READ_BYTES));
        if (len <= 0) {
            error = len;
            break;
        }
        for (const char *at = buffer; !error && at < buffer + len;) {
            const struct dirent64 *found = (const void *)at;
            if (strlen(found->d_name) > NAME_MAX)
                error = -ENAMETOOLONG;
            else if (strcmp(found->d_name, ".") != 0 && strcmp(found->d_name, "..") != 0)
                error = add_name(directory, found, volume);
            if (!error && at - buffer < PROBED_BYTES)
                directory_probe_name(directory, fd, found->d_name);
            at += found->d_reclen;
        }
    }
    free(buffer);
    return error;
}

static int open_for_reading(struct node *node)
{
    char path[FD_PATH_BYTES];
    struct backing *descriptor;
    int error = node_descriptor(node, &descriptor);
    if (error)
        return error;

    /* Not "." from the descriptor, which would need the right to search as well. */
    fd_path(descriptor->fd, path);
    int fd = BACKING_CALL(node->tree, open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC | O_NOATIME));
    if (fd == -EPERM)
        fd = BACKING_CALL(node->tree, open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    backing_put(node->tree->cache, descriptor);
    return fd;
}

/* The caller has the loading sleep lock. */
static int load(struct directory *directory, uint64_t first)
{
    struct vmio_tree *tree = directory->node->tree;
    struct node_attributes own;
    int fd = open_for_reading(directory->node);
    if (fd < 0)
        return fd;

    directory_probe_flags(directory, fd);
    if (directory->is_stale || directory->known_end || !directory_minds_case(directory))
        entries_clear(&directory->entries, &tree->cache->meta);
    directory->is_stale = false;
    directory->loads++;
    directory->known_first = first;
    directory->known_end = END_HASH;

    int error = directory_stat(directory, &SELF_KEY, &own);
    if (!error)
        error = read_names(directory, fd, own.volume->index);
    if (error) {
        entries_clear(&directory->entries, &tree->cache->meta);
        directory->known_first = directory->known_end = 0;
    }
    entries_repack(&directory->entries, &tree->cache->meta);
    directory->news += (uint32_t)(directory->entries.bytes / sizeof(struct entry));
    directory_plan_store(directory);
    cache_unlock(tree->cache);
    close(fd);
    cache_lock(tree->cache);
    return error;
}

struct walk {
    struct directory *directory;
    uint64_t next; /* the lowest hash that has not been passed */
    bool wants_attributes;
    uint64_t examined; /* the entry for which the source has just been asked */
    struct listed *out;
    int count, max;
};

static void copy_name(char *to, const struct entry *entry)
{
    memcpy(to, entry->name, entry->name_len);
    to[entry->name_len] = '\0';
}

static bool needs_source(const struct walk *walk, const struct entry *entry)
{
    if (entry->hash == walk->examined || entry->is_unlisted)
        return false;
    return (entry->flags & ENTRY_UNVERIFIED) ||
           (walk->wants_attributes && !(entry->flags & (ENTRY_FETCHED | ENTRY_ABSENT)));
}

/* Copies entries until one needs the source, and returns that one. */
static const struct entry *copy_entries(struct walk *walk)
{
    struct directory *directory = walk->directory;
    struct entry_cursor cursor;
    const struct entry *entry = entries_seek(&directory->entries, walk->next, &cursor);

    for (; entry && entry->hash < directory->known_end; entry = entries_next(&cursor)) {
        if (walk->count == walk->max)
            return NULL;
        if (needs_source(walk, entry))
            return entry;
        walk->next = entry->hash + 1;
        if ((entry->flags & ENTRY_ABSENT) || entry->is_unlisted)
            continue;
        struct node_attributes attrs;
        struct listed *listed = &walk->out[walk->count++];
        listed->position = entry->hash;
        listed->has_attributes =
            directory_read_entry(directory, entry, &attrs) && !S_ISDIR(entry->mode);
        listed->st = attrs.st;
        listed->number = directory_shown_number(directory, entry->hash, &attrs);
        copy_name(listed->name, entry);
    }
    walk->next = directory->known_end;
    return NULL;
}

/* An entry that stays unverified was changed meanwhile, so the answer itself is used. */
static int examine(struct walk *walk, const struct entry *entry)
{
    struct listed *listed = &walk->out[walk->count];

    walk->examined = entry->hash;
    if (!(entry->flags & ENTRY_UNVERIFIED)) {
        directory_stat_ahead(walk->directory, entry->hash);
        return 0;
    }
    *listed = (struct listed){.position = entry->hash};
    copy_name(listed->name, entry);
    walk->next = entry->hash + 1;
    struct entry_key key = {entry->hash, listed->name, entry->name_len};
    struct node_attributes attrs;
    int error = directory_stat(walk->directory, &key, &attrs);
    /* A name that cannot be examined is listed, but a shortage says nothing about the name. */
    if (error == -ENOMEM || error == -EMFILE || error == -ENFILE)
        return error;
    if (error)
        attrs = (struct node_attributes){
            .st = {.st_dev = walk->directory->node->tree->source->id, .st_ino = UINT32_MAX},
            .volume = node_volume(walk->directory->node)};
    listed->st = attrs.st;
    listed->number = directory_shown_number(walk->directory, listed->position, &attrs);
    walk->count += error != -ENOENT;
    return 0;
}

static int list(struct walk *walk)
{
    struct directory *directory = walk->directory;
    struct cache *cache = directory->node->tree->cache;
    /* A listing that is under way may go on with the names that it began with. */
    bool needs_fresh = walk->next == LISTING_START + 1;

    while (walk->count < walk->max && walk->next < END_HASH) {
        sleep_lock(cache, &directory->loading);
        bool must_load =
            !directory_covers(directory, walk->next) || (needs_fresh && directory->is_stale);
        int error = must_load && walk->count == 0 ? load(directory, walk->next) : 0;
        sleep_unlock(cache, &directory->loading);
        if (error == -ENOMEM && budget_wait_for_meta(cache))
            continue;
        if (error || (must_load && walk->count))
            return error;

        needs_fresh = false;
        const struct entry *entry = copy_entries(walk);
        if (entry && (error = examine(walk, entry)))
            return error;
    }
    return 0;
}

int directory_list(struct directory *directory, uint64_t after, bool wants_attributes,
                   struct listed *out, int max)
{
    struct walk walk = {
        .directory = directory,
        .next = clamp_u64(after, LISTING_START, END_HASH) + 1,
        .wants_attributes = wants_attributes,
        .out = out,
        .max = max,
    };

    return list(&walk) ?: walk.count;
}

int tree_list(struct node *directory, uint64_t after, bool wants_attributes, struct listed *out,
              int max)
{
    struct vmio_tree *tree = directory->tree;

    if (!directory->directory)
        return -ENOTDIR;
    cache_lock(tree->cache);
    directory_enter(directory->directory);
    int count = directory_list(directory->directory, after, wants_attributes, out, max);
    if (count >= 0 && after <= LISTING_START && tree_is_remote(tree))
        list_ahead_follow(directory->directory, wants_attributes);
    directory_leave(directory->directory);
    cache_unlock(tree->cache);
    return count;
}
