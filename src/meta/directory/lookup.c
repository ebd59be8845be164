/* Attributes, by name and by node. */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "cache/budget.h"
#include "meta/tree.h"

#define MAX_TRIES 8

static int ask_source(struct directory *directory, const struct entry_key *key,
                      struct node_attributes *attrs)
{
    struct vmio_tree *tree = directory->node->tree;
    struct backing *descriptor;
    int error = node_descriptor(directory->node, &descriptor);
    if (error)
        return error;

    /* The empty name needs no right to search the directory. */
    const char *name = key->hash == SELF_HASH ? "" : key->name;
    for (bool is_outdated = true; is_outdated;) {
        uint64_t moves = tree->moves;
        struct ticket ticket = tree_ticket(tree);
        error = tree_ask(tree, descriptor->fd, name, attrs);
        if (error && error != -ENOENT)
            break;
        if (!error)
            directory_probe_name(directory, descriptor->fd, name);
        /* An answer from before our own rename would give the node its old name back. */
        is_outdated =
            directory_record(directory, key, error ? NULL : attrs, ticket) == OVERLAY_STALE ||
            (key->hash != SELF_HASH && tree->moves != moves &&
             !directory_accepts(directory, key, ticket));
    }
    backing_put(tree->cache, descriptor);
    return error;
}

static bool is_absent(const struct directory *directory, const struct entry_key *key,
                      const struct entry *entry)
{
    if (!entry)
        return directory_knows(directory, key->hash);
    return (entry->flags & ENTRY_ABSENT) && !directory_folds_case(directory);
}

int directory_stat(struct directory *directory, const struct entry_key *key,
                   struct node_attributes *attrs)
{
    if (tree_is_remote(directory->node->tree))
        directory_expect(directory, key);
    const struct entry *entry = entries_find(&directory->entries, key);
    if (is_absent(directory, key, entry))
        return -ENOENT;
    return entry && directory_read_entry(directory, entry, attrs)
               ? 0
               : ask_source(directory, key, attrs);
}

/* Spellings on a server are left to ttl, since its own kernel remembers them that long. */
static bool has_other_names(const struct directory *directory, const struct entry_key *key,
                            const struct node_attributes *attrs)
{
    return attrs->volume->is_mirror || (key->hash != SELF_HASH && directory_folds_case(directory) &&
                                        attrs->volume->device->traits.local);
}

static int answer_from(struct directory *directory, const struct entry_key *key,
                       struct node_attributes *attrs)
{
    directory_enter(directory);
    int error = directory_stat(directory, key, attrs);
    attrs->valid_ns = min_u64(attrs->valid_ns, directory_valid_ns(directory));
    if (error ? !directory_minds_case(directory) : has_other_names(directory, key, attrs))
        attrs->valid_ns = 0; /* a change under another name would not reach the copy */
    directory_leave(directory);
    return error;
}

static int lookup(struct node *parent, const struct entry_key *key, struct node_attributes *attrs,
                  struct node **child)
{
    attrs->valid_ns = NEVER;
    int error = answer_from(parent->directory, key, attrs);
    if (!error && directory_resolve_identity(parent->directory, key, attrs))
        error = answer_from(parent->directory, key, attrs);
    if (error || (!child && !S_ISDIR(attrs->st.st_mode)))
        return error;

    struct node *node = directory_get_node(parent->directory, key, attrs);
    if (!node)
        return -ENOMEM;
    /* Only a directory's own watch hears of the changes that move its times. */
    if (node->directory)
        error = answer_from(node->directory, &SELF_KEY, attrs);
    if (!error && !node->parent && node != parent && node != node->tree->root)
        error = -ESTALE;
    if (child && !error)
        *child = node;
    else
        node_put(node);
    return error;
}

int tree_lookup(struct node *directory, const char *name, struct node_attributes *attrs,
                struct node **child)
{
    struct cache *cache = directory->tree->cache;

    if (!directory->directory)
        return -ENOTDIR;
    if (strlen(name) > NAME_MAX)
        return -ENAMETOOLONG;
    struct entry_key key = tree_key(directory->tree, name);
    cache_lock(cache);
    int error = lookup(directory, &key, attrs, child);
    /* The entry was outdated, and is now invalid. */
    for (int tries = 1; error == -ESTALE && tries < MAX_TRIES; tries++)
        error = lookup(directory, &key, attrs, child);
    while (error == -ENOMEM && budget_wait_for_meta(cache))
        error = lookup(directory, &key, attrs, child);
    cache_unlock(cache);
    return error;
}

struct directory *node_container(const struct node *node, char name[NAME_MAX + 1])
{
    if (!node->directory && !node->parent)
        return NULL;
    const char *own = node->directory ? SELF : node->name;
    memcpy(name, own, strlen(own) + 1);
    return node->directory ?: node->parent->directory;
}

static int stat_descriptor(struct node *node, struct node_attributes *attrs)
{
    struct vmio_tree *tree = node->tree;
    struct backing *descriptor;
    struct ticket ticket;
    int error = node_descriptor(node, &descriptor);
    if (error)
        return error;

    struct stat record = node_record(node);
    do {
        ticket = tree_ticket(tree);
        error = tree_ask(tree, descriptor->fd, "", attrs);
    } while (!error && tree_overlay(tree, &record, &attrs->st, ticket.overlay) == OVERLAY_STALE);
    attrs->valid_ns = tree->coherence == COHERENCE_EXCLUSIVE ? NEVER : 0;
    backing_put_and_wait(tree->cache, descriptor);
    return error;
}

static int stat_by_name(const struct node *node, struct directory *container, const char *name,
                        struct node_attributes *attrs)
{
    struct entry_key key = tree_key(node->tree, name);

    node_get(container->node); /* the node may move meanwhile */
    int error = answer_from(container, &key, attrs);
    if (!error && ((attrs->st.st_mode & S_IFMT) != node->type ||
                   directory_id_of(container, key.hash, attrs) != node->link.key))
        error = -ESTALE;
    node_put(container->node);
    return error;
}

int node_stat(struct node *node, struct node_attributes *attrs)
{
    struct vmio_tree *tree = node->tree;
    char name[NAME_MAX + 1];

    cache_lock(tree->cache);
    struct directory *container = node->is_deleted ? NULL : node_container(node, name);
    attrs->valid_ns = NEVER;
    int error = container ? stat_by_name(node, container, name, attrs) : -ESTALE;
    if (error && !node->is_superseded)
        error = stat_descriptor(node, attrs);
    /* NFS says so of an open file that has gone, where its own users get what it has cached. */
    bool has_gone =
        error == -ESTALE && node->kept_open && node->type == S_IFREG && !node->is_superseded;
    cache_unlock(tree->cache);
    return has_gone ? node_stat_cached(node, attrs) : error;
}

void node_invalidate_locked(struct node *node)
{
    char name[NAME_MAX + 1];
    struct directory *container = node_container(node, name);

    if (container)
        directory_invalidate(container, name, INVALID_ATTRIBUTES);
    tree_invalidate_inode(node->tree, node_volume(node), node->number);
}

void node_invalidate(struct node *node)
{
    cache_lock(node->tree->cache);
    node_invalidate_locked(node);
    cache_unlock(node->tree->cache);
}

void node_invalidate_absence(struct node *directory, const char *name)
{
    if (!directory->directory || strlen(name) > NAME_MAX)
        return;
    struct entry_key key = tree_key(directory->tree, name);
    cache_lock(directory->tree->cache);
    if (is_absent(directory->directory, &key, entries_find(&directory->directory->entries, &key)))
        directory_invalidate(directory->directory, name, INVALID_EXISTENCE);
    cache_unlock(directory->tree->cache);
}
