/* A cold walk's attributes: in inode order, which is their order on a disk, and in parallel. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "meta/tree.h"

#define BATCH_ENTRIES 1024
#define BATCH_NAME_BYTES 32768

/* A local thread takes a stretch of the inode table; a remote store has only latency to hide. */
#define LOCAL_STRETCH 64
#define LOCAL_HELPERS 7
#define REMOTE_HELPERS 31

struct question {
    uint64_t inode;
    struct entry_key key;
    int error;
    struct stat st;
};

struct batch {
    struct cache *cache;
    int dirfd;
    unsigned stretch, count;
    _Atomic unsigned next;
    unsigned working; /* helpers; guarded by the cache's lock */
    struct helper {
        struct job job;
        struct batch *batch;
    } helpers[REMOTE_HELPERS];
    char names[BATCH_NAME_BYTES];
    struct question questions[BATCH_ENTRIES];
};

static void collect(struct batch *batch, struct directory *directory, uint64_t from_hash)
{
    struct entry_cursor cursor;
    char *name = batch->names;

    batch->count = 0;
    for (struct entry *entry = entries_seek(&directory->entries, from_hash, &cursor);
         entry && batch->count < BATCH_ENTRIES && name + NAME_MAX < batch->names + BATCH_NAME_BYTES;
         entry = entries_next(&cursor)) {
        if (entry->flags & (ENTRY_FETCHED | ENTRY_ABSENT))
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

static void ask(struct batch *batch)
{
    for (unsigned first; (first = atomic_fetch_add(&batch->next, batch->stretch)) < batch->count;) {
        for (unsigned i = first; i < min_u64(first + batch->stretch, batch->count); i++) {
            struct question *q = &batch->questions[i];
            q->error =
                (int)errno_result(fstatat(batch->dirfd, q->key.name, &q->st, AT_SYMLINK_NOFOLLOW));
        }
    }
}

static void help(struct job *job)
{
    struct batch *batch = CONTAINER_OF(job, struct helper, job)->batch;
    struct cache *cache = batch->cache;

    ask(batch);
    cache_lock(cache);
    if (--batch->working == 0)
        cache_wake(cache, batch);
    cache_unlock(cache);
}

static void ask_all(struct batch *batch, bool is_local)
{
    struct cache *cache = batch->cache;

    batch->stretch = is_local ? LOCAL_STRETCH : 1;
    batch->working = (unsigned)min_u64(excess(batch->count / batch->stretch, 1),
                                       is_local ? LOCAL_HELPERS : REMOTE_HELPERS);
    atomic_init(&batch->next, 0);
    cache_count(cache, IO_META_CALLS, batch->count);

    unsigned helpers = batch->working;
    cache_unlock(cache);
    qsort(batch->questions, batch->count, sizeof *batch->questions, by_inode);
    for (unsigned i = 0; i < helpers; i++) {
        batch->helpers[i] = (struct helper){{.run = help}, batch};
        pool_submit(&cache->queue.pool, &batch->helpers[i].job);
    }
    ask(batch);
    cache_lock(cache);
    while (batch->working)
        cache_sleep(cache, batch, WAIT_READ);
}

void directory_prefetch(struct directory *directory, uint64_t from_hash)
{
    struct vmio_tree *tree = directory->node->tree;
    struct batch *batch = malloc(sizeof *batch);
    struct backing *descriptor;

    if (batch && node_descriptor(directory->node, &descriptor) == 0) {
        struct ticket ticket = tree_ticket(tree);
        batch->cache = tree->cache;
        batch->dirfd = descriptor->fd;
        collect(batch, directory, from_hash);
        ask_all(batch, tree->is_local);
        for (struct question *q = batch->questions; q < batch->questions + batch->count; q++)
            if (!q->error || q->error == -ENOENT)
                directory_record(directory, &q->key, q->error ? NULL : &q->st, ticket);
        backing_put(tree->cache, descriptor);
    }
    free(batch);
}
