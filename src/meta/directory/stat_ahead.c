/* A cold walk's attributes: in inode order, which is their order on a disk, and in parallel. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>

#include "meta/tree.h"

#define BATCH_ENTRIES 1024
#define BATCH_NAME_BYTES 32768

/* A local thread takes a stretch of the inode table; a remote store has only latency to hide. */
#define LOCAL_STRETCH 64
#define LOCAL_HELPERS 7
#define REMOTE_HELPERS 31
#define REMOTE_BATCH_ENTRIES 256  /* so that the answers are still trusted when they are used */
#define XATTRS_WANTED_NS NS_PER_S /* after someone last asked for them */

struct question {
    uint64_t inode;
    struct entry_key key;
    int error;
    long xattr_bytes;
    struct file_status status;
};

struct batch {
    int dirfd;
    bool wants_xattrs;
    unsigned stretch, count;
    _Atomic unsigned next;
    char names[BATCH_NAME_BYTES];
    struct question questions[BATCH_ENTRIES];
};

/*
 * On a busy machine a helper may start long after the batch is done, and the walk must not wait for
 * that. So the team outlives the batch. Guarded by the cache's lock.
 */
struct team {
    struct cache *cache;
    struct batch *batch; /* NULL once every question has been taken */
    unsigned refs, working;
    struct helper {
        struct job job;
        struct team *team;
    } helpers[];
};

static void collect(struct batch *batch, struct directory *directory, uint64_t from_hash)
{
    struct entry_cursor cursor;
    char *name = batch->names;
    unsigned max = tree_is_remote(directory->node->tree) ? REMOTE_BATCH_ENTRIES : BATCH_ENTRIES;

    batch->count = 0;
    for (struct entry *entry = entries_seek(&directory->entries, from_hash, &cursor);
         entry && batch->count < max && name + NAME_MAX < batch->names + BATCH_NAME_BYTES;
         entry = entries_next(&cursor)) {
        if (entry->flags & (ENTRY_FETCHED | ENTRY_ABSENT) || entry->is_unlisted)
            continue;
        entry->flags |= ENTRY_FETCHED;
        struct question *question = &batch->questions[batch->count++];
        question->inode = entry->inode;
        question->key = (struct entry_key){entry->hash, name, entry->name_len};
        name = mempcpy(name, entry->name, entry->name_len);
        *name++ = '\0';
    }
}

static int by_inode(const void *a, const void *b)
{
    uint64_t first = ((const struct question *)a)->inode;
    uint64_t second = ((const struct question *)b)->inode;

    return (first > second) - (first < second);
}

static void ask_one(const struct batch *batch, struct question *q)
{
    char directory[FD_PATH_BYTES];
    char path[FD_PATH_BYTES + NAME_MAX + 1];

    q->error = status_at(batch->dirfd, q->key.name, 0, &q->status);
    q->xattr_bytes = -ENODATA;
    if (!q->error && batch->wants_xattrs && S_ISREG(q->status.st.st_mode)) {
        snprintf(path, sizeof path, "%s/%s", fd_path(batch->dirfd, directory), q->key.name);
        q->xattr_bytes = errno_result(llistxattr(path, NULL, 0));
    }
}

static void ask(struct batch *batch)
{
    for (unsigned first; (first = atomic_fetch_add(&batch->next, batch->stretch)) < batch->count;)
        for (unsigned i = first; i < min_u64(first + batch->stretch, batch->count); i++)
            ask_one(batch, &batch->questions[i]);
}

static void team_put(struct team *team)
{
    if (--team->refs == 0)
        free(team);
}

static void help(struct job *job)
{
    struct team *team = CONTAINER_OF(job, struct helper, job)->team;
    struct cache *cache = team->cache;

    cache_lock(cache);
    struct batch *batch = team->batch;
    if (batch) {
        team->working++;
        cache_unlock(cache);
        ask(batch);
        cache_lock(cache);
        if (--team->working == 0)
            cache_wake(cache, team);
    }
    team_put(team);
    cache_unlock(cache);
}

/* Without the lock. NULL means that the caller works alone. */
static struct team *team_start(const struct vmio_tree *tree, struct batch *batch, unsigned helpers)
{
    struct team *team = helpers ? malloc(sizeof *team + helpers * sizeof *team->helpers) : NULL;
    if (!team)
        return NULL;

    *team = (struct team){.cache = tree->cache, .batch = batch, .refs = helpers + 1};
    for (unsigned i = 0; i < helpers; i++) {
        team->helpers[i] = (struct helper){{.run = help}, team};
        pool_submit(&tree->source->queue->pool, &team->helpers[i].job);
    }
    return team;
}

static void team_stop(struct team *team)
{
    team->batch = NULL;
    while (team->working)
        cache_sleep(team->cache, team, WAIT_READ);
    team_put(team);
}

static void ask_all(const struct vmio_tree *tree, struct batch *batch)
{
    struct cache *cache = tree->cache;
    bool is_local = !tree_is_remote(tree);

    batch->wants_xattrs = tree->last_xattr_ns &&
                          cache->system->monotonic_ns() - tree->last_xattr_ns < XATTRS_WANTED_NS;
    batch->stretch = is_local ? LOCAL_STRETCH : 1;
    atomic_init(&batch->next, 0);
    cache_count(cache, IO_META_CALLS, (uint64_t)batch->count << batch->wants_xattrs);

    unsigned helpers = (unsigned)min_u64(excess(batch->count / batch->stretch, 1),
                                         is_local ? LOCAL_HELPERS : REMOTE_HELPERS);
    cache_unlock(cache);
    qsort(batch->questions, batch->count, sizeof *batch->questions, by_inode);
    struct team *team = team_start(tree, batch, helpers);
    ask(batch);
    cache_lock(cache);
    if (team)
        team_stop(team);
}

static void record(struct directory *directory, int dirfd, struct question *q, struct ticket ticket)
{
    unsigned flags = tree_flags_for_xattrs(directory->node->tree, q->xattr_bytes);
    struct node_attributes attrs;
    int error =
        q->error ?: tree_take_status(directory->node->tree, dirfd, q->key.name, &q->status, &attrs);

    if (error && error != -ENOENT)
        return;
    directory_record(directory, &q->key, error ? NULL : &attrs, ticket);
    if (flags && directory_accepts(directory, &q->key, ticket) &&
        entries_find(&directory->entries, &q->key)) {
        struct entry *entry =
            entries_resize(&directory->entries, &directory->node->tree->cache->meta, &q->key, 0, 0);
        entry->flags |= (uint8_t)flags;
    }
}

void directory_stat_ahead(struct directory *directory, uint64_t from_hash)
{
    struct vmio_tree *tree = directory->node->tree;
    struct batch *batch = malloc(sizeof *batch);
    struct backing *descriptor;

    if (batch && node_descriptor(directory->node, &descriptor) == 0) {
        struct ticket ticket = tree_ticket(tree);
        batch->dirfd = descriptor->fd;
        collect(batch, directory, from_hash);
        directory->stats_ahead++;
        ask_all(tree, batch);
        for (struct question *q = batch->questions; q < batch->questions + batch->count; q++)
            record(directory, batch->dirfd, q, ticket);
        directory->stats_ahead--;
        cache_wake(tree->cache, &directory->stats_ahead);
        backing_put(tree->cache, descriptor);
    }
    free(batch);
}

void directory_expect(struct directory *directory, const struct entry_key *key)
{
    struct entry_cursor cursor;
    const struct entry *entry = entries_find(&directory->entries, key);

    if (!entry || key->hash == SELF_HASH || (entry->flags & (ENTRY_ATTRS | ENTRY_ABSENT)))
        return;
    if (entry->flags & ENTRY_FETCHED) {
        if (directory->stats_ahead)
            cache_sleep(directory->node->tree->cache, &directory->stats_ahead, WAIT_READ);
        return;
    }
    /* A program that looks at one name after another, as they were listed, will go on. */
    bool follows = entries_seek(&directory->entries, directory->last_missed + 1, &cursor) == entry;
    directory->last_missed = key->hash;
    if (follows && directory_covers(directory, key->hash))
        directory_stat_ahead(directory, key->hash);
}
