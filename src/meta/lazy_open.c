/*
 * Opening a file by its cached attributes. Its handle is lazy (file/lazy.c), and opens the file by
 * its name at the first miss.
 *
 * The reader may have had a part of the cached version by then. So a file that proves to have
 * changed is treated as one that was replaced: its readers stay with the old node and record, whose
 * misses give -ESTALE, and the name gets new ones.
 */
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "file/read/tiered.h"
#include "meta/tree.h"
#include "util/error.h"

/* Guarded by the cache's lock. */
struct lazy_reader {
    struct lazy_open lazy;
    struct list link;  /* in the tree's lazy_opens */
    struct node *node; /* with a reference */
    struct vmio_file *handle;
    unsigned visitors; /* in change_begin, for whom a close waits */
    bool connecting;   /* a sleep lock */
    bool is_stale, may_have_twin;
};

static struct lazy_reader *reader_of(struct lazy_open *lazy)
{
    return CONTAINER_OF(lazy, struct lazy_reader, lazy);
}

static struct known_file known_file_of(struct node *node, const struct node_attributes *attrs)
{
    const struct vmio_tree *tree = node->tree;
    struct stat record = node_record(node);
    struct known_file known = {
        .device = node_volume(node)->device,
        .st = attrs->st,
        .birth_ns = attrs->birth_ns,
        .owner = has_weak_numbers(node_volume(node)) ? node : NULL,
        .recent_ns = node_is_watched(node) ? NEVER : tree->ttl_ns,
        .is_exclusive = tree->coherence == COHERENCE_EXCLUSIVE && !node_may_have_twin(node, attrs),
    };

    known.st.st_dev = record.st_dev;
    known.st.st_ino = record.st_ino;
    return known;
}

/* ---- Changes in the source ---- */

static void supersede(struct node *node)
{
    struct stat record = node_record(node);

    if (node->is_superseded)
        return;
    node_invalidate_locked(node);
    if (!node->is_deleted) /* or the number may be its successor's */
        files_supersede(node->tree->meta->files, &record);
    node->is_superseded = true;
    node_mark_deleted(node);
}

void node_supersede(struct node *node)
{
    cache_lock(node->tree->cache);
    supersede(node);
    cache_unlock(node->tree->cache);
}

static void refuse_change(struct lazy_reader *reader)
{
    struct files *files = reader->node->tree->meta->files;
    struct stat record = file_identity(reader->handle->file);

    reader->is_stale = true;
    if (!files_backing(files, &record)) {
        supersede(reader->node);
        return;
    }
    /* Those who have it open in the source must go on to the new version, as they would there. */
    files_suspect(files, &record, false);
    node_invalidate_locked(reader->node);
}

bool node_has_stamp(struct node *node, struct vmio_file *handle, uint64_t stamp)
{
    /* Not the time of access, which each read has outdated in a FUSE source's cache. */
    const unsigned wanted = STATX_SIZE | STATX_MTIME | STATX_CTIME;
    struct statx x;
    int error = -EBADF;

    cache_lock(handle->cache);
    if (handle->backing)
        error = BACKING_CALL(node->tree, statx(handle->backing->fd, "", AT_EMPTY_PATH, wanted, &x));
    cache_unlock(handle->cache);
    return error || stamp == stamp_of(&(struct stat){
                                 .st_size = (off_t)x.stx_size,
                                 .st_mtim = {x.stx_mtime.tv_sec, x.stx_mtime.tv_nsec},
                                 .st_ctim = {x.stx_ctime.tv_sec, x.stx_ctime.tv_nsec},
                             });
}

/* ---- The calls of a lazy handle ---- */

/* By an ordinary open, whose descriptor it keeps. */
static int take_descriptor(struct lazy_reader *reader, enum on_change on_change)
{
    struct vmio_file *handle = reader->handle;
    struct node *node = reader->node;
    /* A change of ours to another link of the file moves its times too. */
    bool may_be_ours = handle->file->writes || (reader->may_have_twin && node->tree->space_changes);
    bool must_be_same = on_change == CHANGE_REFUSED && !may_be_ours;
    struct vmio_file *opened;
    int error = node_open_unchanged(node, must_be_same ? handle->file : NULL, &opened);

    if (error == -ECANCELED)
        refuse_change(reader);
    if (error)
        return error;

    reader->is_stale = opened->file != handle->file;
    if (!reader->is_stale)
        backing_get(handle->backing = opened->backing);
    if (!reader->is_stale && node->open_count && !node->kept_open)
        backing_get(node->kept_open = opened->backing);
    cache_unlock(handle->cache);
    handle_close(opened, false);
    cache_lock(handle->cache);
    return 0;
}

static int connect_reader(struct lazy_open *lazy, enum on_change on_change)
{
    struct lazy_reader *reader = reader_of(lazy);
    struct cache *cache = reader->handle->cache;
    int error = 0;

    sleep_lock(cache, &reader->connecting);
    if (!reader->handle->backing && !reader->is_stale)
        error = take_descriptor(reader, on_change);
    sleep_unlock(cache, &reader->connecting);
    if (reader->is_stale || error == -ESTALE)
        return fail(-ESTALE, "the file has changed in the source since it was cached");
    return error;
}

static int revalidate_reader(struct lazy_open *lazy)
{
    struct lazy_reader *reader = reader_of(lazy);
    struct cache *cache = reader->handle->cache;
    struct node_attributes attrs;

    cache_unlock(cache);
    int error = node_stat(reader->node, &attrs);
    cache_lock(cache);
    if (error)
        return error;
    struct known_file known = known_file_of(reader->node, &attrs);
    return file_is_current(reader->handle->file, &known) ? 0
                                                         : connect_reader(lazy, CHANGE_ACCEPTED);
}

static void release_reader(struct lazy_open *lazy)
{
    struct lazy_reader *reader = reader_of(lazy);

    while (reader->visitors)
        cache_sleep(reader->handle->cache, &reader->visitors, WAIT_LOCK);
    list_remove(&reader->link);
    node_put(reader->node);
    free(reader);
}

/* ---- Changes of our own ---- */

int change_announce(struct own_change *change, struct node *node)
{
    /* First, or a change that cannot be made would give up listings that only the tier has now. */
    int error = node ? tree_attach(node->tree) : 0;

    change->node = error ? NULL : node;
    if (!change->node)
        return error;
    node_get(node);
    list_init(&change->link);
    list_move_back(&node->tree->changes, &change->link);
    node_prepare_change(node);
    return 0;
}

int change_begin(struct own_change *change, struct node *node)
{
    int error = change_announce(change, node);
    if (!change->node)
        return error;

    struct vmio_tree *tree = node->tree;
    list_for_each (struct lazy_reader, reader, &tree->lazy_opens, link) {
        if (reader->handle->backing || !node_lies_within(reader->node, node))
            continue;
        reader->visitors++;
        connect_reader(&reader->lazy, CHANGE_REFUSED);
        if (--reader->visitors == 0)
            cache_wake(tree->cache, &reader->visitors);
    }
    return 0;
}

void change_end(struct own_change *change)
{
    if (!change->node)
        return;
    change->node->tree->space_changes++;
    list_remove(&change->link);
    node_put(change->node);
}

/* Nothing tells which links, which spellings or which places show one file. */
static enum twin_kind twin_kind(const struct node *node)
{
    if (node->tree->shows_twice || (node->parent && directory_folds_case(node->parent->directory)))
        return TWIN_BY_NAME;
    return TWIN_BY_LINK;
}

void node_note_writer(const struct node *node, const struct node_attributes *attrs)
{
    if (node_may_have_twin(node, attrs))
        node->tree->has_written_twin[twin_kind(node)] = true;
    if (node_volume(node)->letter_case == CASE_UNKNOWN)
        node->tree->has_written_twin[TWIN_BY_NAME] = true;
    tree_prepare_change(node->tree, attrs);
}

/* Only the source can tell what we have written through another node. */
static bool may_be_written_elsewhere(const struct node *node, const struct node_attributes *attrs)
{
    return node_is_mirror(node) ||
           (node_may_have_twin(node, attrs) && node->tree->has_written_twin[twin_kind(node)]);
}

static bool is_changing(const struct node *node)
{
    list_for_each (struct own_change, change, &node->tree->changes, link)
        if (node_lies_within(node, change->node))
            return true;
    return false;
}

/* ---- Opening ---- */

static struct tier_name *name_in_tier(const struct node *node, struct stat st)
{
    char path[PATH_MAX];

    if (!node->tree->meta->files->tier || node_path_locked(node, path, sizeof path))
        return NULL;
    st.st_ino = node->number;
    return tiered_name_of_path(node_volume(node)->device, path, &st);
}

/* Returns NULL if the source must be asked. */
static struct vmio_file *open_lazily(struct node *node, uint64_t held_stamp, uid_t user)
{
    struct vmio_tree *tree = node->tree;
    uint64_t changes = tree->space_changes;
    struct node_attributes attrs;

    cache_unlock(tree->cache);
    int error = node_stat(node, &attrs);
    cache_lock(tree->cache);
    /* A change of ours that has ended meanwhile may have outdated these attributes. */
    if (error || changes != tree->space_changes || !node->parent || is_changing(node) ||
        may_be_written_elsewhere(node, &attrs))
        return NULL;
    struct lazy_reader *reader = malloc(sizeof *reader);
    if (!reader)
        return NULL;

    struct known_file known = known_file_of(node, &attrs);
    struct tier_name *name = name_in_tier(node, attrs.st);
    known.is_held_elsewhere = held_stamp == stamp_of(&attrs.st) ||
                              (name && tier_next_held(name, ALL_PAGES) < END_OF_PAGES);
    *reader = (struct lazy_reader){
        {connect_reader, revalidate_reader, release_reader,
         .may_have_holes = attrs.st.st_blocks * 512 < attrs.st.st_size},
        .node = node,
        .may_have_twin = node_may_have_twin(node, &attrs),
        .handle = handle_open_lazy(&known, user, &reader->lazy),
    };
    if (!reader->handle) {
        tier_name_put(name);
        free(reader);
        return NULL;
    }
    tiered_attach(reader->handle, name);
    node_get(node);
    list_init(&reader->link);
    list_move_back(&tree->lazy_opens, &reader->link);
    return reader->handle;
}

int node_open_for_reading(struct node *node, uint64_t held_stamp, uid_t user,
                          struct vmio_file **handle)
{
    *handle = NULL;
    if (!node->tree->checks_opens) {
        cache_lock(node->tree->cache);
        *handle = open_lazily(node, held_stamp, user);
        cache_unlock(node->tree->cache);
    }
    return *handle ? 0 : node_open_file(node, O_RDONLY, user, handle);
}
