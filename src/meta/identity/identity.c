/*
 * When are two names one file? Only when the source's kernel has one inode for both.
 *
 * On a local disk the device and the inode number prove that, for as long as the file exists. A
 * deleted file's number passes on, so a node that turns up with another birth time or under a new
 * name is retired, unless it can be shown to be alive.
 *
 * Elsewhere numbers are weak: two files may share one, and a file's may change. There a node is
 * bound to its name, and an equal number is only a reason to ask the kernel, with both names open.
 * A link that we made ourselves needs no proof. All other names get nodes and pages of their own,
 * and agree as two clients do.
 *
 * A directory is also another node on each mount, since it has another parent there. So is a file
 * on a mount with other rights: a mirror, which shares its pages with the first.
 */
#include <string.h>

#include "io/same_inode.h"
#include "meta/tree.h"

/* ---- Numbers ---- */

uint64_t tree_number_key(const struct vmio_tree *tree, const struct volume *volume, uint64_t number)
{
    return volume->device == tree->source ? number : mix64(number ^ mix64(volume->device->id));
}

static uint64_t view_of(const struct volume *volume, mode_t mode)
{
    if (S_ISDIR(mode))
        return volume->is_foreign ? volume->mount_id : 0;
    return volume->is_mirror;
}

static uint64_t first_id(const struct vmio_tree *tree, const struct node_attributes *attrs)
{
    uint64_t key = tree_number_key(tree, attrs->volume, attrs->st.st_ino);
    uint64_t view = view_of(attrs->volume, attrs->st.st_mode);

    return view ? mix64(key + mix64(view)) : key;
}

static struct stat record_of(const struct volume *volume, uint64_t id, uint64_t number)
{
    return (struct stat){.st_dev = volume->device->id,
                         .st_ino = has_weak_numbers(volume) ? id : number};
}

/* A record may outlive its node, with data that could not be written. */
static bool is_taken(const struct vmio_tree *tree, const struct volume *volume, uint64_t id)
{
    struct stat record = record_of(volume, id, id);
    const struct file *file =
        has_weak_numbers(volume) ? file_find(tree->meta->files, &record) : NULL;

    return treap_find(tree->nodes, id) || (file && file->is_unreachable);
}

static uint64_t free_id(const struct vmio_tree *tree, const struct node_attributes *attrs,
                        uint64_t salt)
{
    uint64_t id = first_id(tree, attrs);

    while (is_taken(tree, attrs->volume, id))
        id = mix64(id + salt);
    return id;
}

struct stat node_record(const struct node *node)
{
    return record_of(node_volume(node), node->link.key, node->number);
}

static bool has_links(const struct node_attributes *attrs)
{
    return !S_ISDIR(attrs->st.st_mode) && attrs->st.st_nlink > 1;
}

/* What stays while a file stays: its birth time, or where that may change, its size and age. */
static uint32_t fingerprint_of(const struct node_attributes *attrs)
{
    const struct stat *st = &attrs->st;

    if (!has_weak_numbers(attrs->volume))
        return (uint32_t)mix64((uint64_t)attrs->birth_ns);
    return (uint32_t)stamp_of(&(struct stat){.st_size = st->st_size, .st_mtim = st->st_mtim});
}

uint64_t node_shown_number_locked(const struct node *node, const struct node_attributes *attrs)
{
    /* The server may have given that number to another file since, and tar would link the two. */
    if (has_links(attrs) && attrs->volume->is_stored && attrs->volume->device->traits.is_fuse)
        return mix64(attrs->st.st_ino + ((uint64_t)fingerprint_of(attrs) << 32));
    if (has_links(attrs) || node_is_mirror(node))
        return tree_number_key(node->tree, node_volume(node), attrs->st.st_ino);
    return node->link.key;
}

uint64_t directory_shown_number(const struct directory *directory, uint64_t hash,
                                const struct node_attributes *attrs)
{
    const struct vmio_tree *tree = directory->node->tree;
    const struct node *node = tree_bound_node(tree, name_key(directory->node, hash));

    if (node && node->type == (attrs->st.st_mode & S_IFMT))
        return node_shown_number_locked(node, attrs);
    if (S_ISDIR(attrs->st.st_mode))
        return first_id(tree, attrs);
    return tree_number_key(tree, attrs->volume, attrs->st.st_ino);
}

/* ---- What attributes can tell ---- */

static struct backing *live_descriptor(const struct node *node)
{
    struct stat record = node_record(node);

    return node->kept_open ?: files_backing(node->tree->meta->files, &record);
}

static bool is_same_kind(const struct node *node, const struct node_attributes *attrs)
{
    const struct volume *volume = node_volume(node);

    return node->type == (attrs->st.st_mode & S_IFMT) && volume->device == attrs->volume->device &&
           view_of(volume, node->type) == view_of(attrs->volume, node->type);
}

/* Some servers make their numbers from paths. */
static bool has_moved(const struct node *node)
{
    for (const struct node *above = node; above; above = above->parent)
        if (above->moved_at && (int32_t)(above->moved_at - node->confirmed_at) > 0)
            return node_volume(node)->device->traits.is_fuse;
    return false;
}

/* Whether a bound node is what its name leads to now, as far as the attributes can say. */
static bool fits(const struct node *node, const struct node_attributes *attrs)
{
    if (!is_same_kind(node, attrs))
        return false;
    if (node->number == attrs->st.st_ino || has_moved(node))
        return true;
    if (node_volume(node)->is_stored || attrs->volume->is_stored)
        return node->directory || node->fingerprint == fingerprint_of(attrs);
    /* A number can only have lapsed if nothing of ours keeps the inode in the kernel. */
    if (node->directory)
        return node->directory->watch_state != WATCH_ON && !node->directory->descriptor;
    return !node->aliases && node->fingerprint == fingerprint_of(attrs) && !live_descriptor(node);
}

void node_confirm(struct node *node, const struct node_attributes *attrs)
{
    struct stat record = node_record(node);

    if (attrs->volume->is_stored && !node_volume(node)->is_stored) /* it knows better */
        return;
    /* It may also be another file that looks alike. */
    if (node->number != attrs->st.st_ino && !has_moved(node) && !node_volume(node)->is_stored &&
        !live_descriptor(node))
        files_suspect(node->tree->meta->files, &record, false);
    /* An answer from the source's own cache may still have the number from before a move. */
    if (node->number != attrs->st.st_ino)
        node->confirmed_at = (uint32_t)node->tree->moves;
    node->number = attrs->st.st_ino;
    node->fingerprint = fingerprint_of(attrs);
    node->volume = attrs->volume->index;
}

bool node_may_have_twin(const struct node *node, const struct node_attributes *attrs)
{
    const struct volume *volume = attrs->volume;

    if (!has_weak_numbers(volume) || has_links(attrs))
        return has_weak_numbers(volume);
    return !volume->device->traits.local &&
           (node->tree->shows_twice ||
            (node->parent && directory_folds_case(node->parent->directory)));
}

/* ---- From a name to a node, without a word to the source ---- */

uint64_t directory_id_of(const struct directory *directory, uint64_t hash,
                         const struct node_attributes *attrs)
{
    const struct vmio_tree *tree = directory->node->tree;
    uint64_t key = name_key(directory->node, hash);

    if (!has_weak_numbers(attrs->volume))
        return first_id(tree, attrs);
    if (hash == SELF_HASH)
        return directory->node->link.key;
    const struct node *node = tree_bound_node(tree, key);
    return node && fits(node, attrs) ? node->link.key : free_id(tree, attrs, key);
}

struct node *directory_find_node(const struct directory *directory, uint64_t hash,
                                 const struct node_attributes *attrs)
{
    return tree_find_node(directory->node->tree, directory_id_of(directory, hash, attrs));
}

struct stat directory_record_of(const struct directory *directory, uint64_t hash,
                                const struct node_attributes *attrs)
{
    return record_of(attrs->volume, directory_id_of(directory, hash, attrs), attrs->st.st_ino);
}

enum overlay tree_overlay(const struct vmio_tree *tree, const struct stat *record, struct stat *st,
                          uint64_t ticket)
{
    ino_t own = st->st_ino;

    st->st_ino = record->st_ino;
    enum overlay overlay = files_overlay(tree->meta->files, st, ticket);
    st->st_ino = own;
    return overlay;
}

static bool is_successor(const struct node *node, const struct node_attributes *attrs)
{
    return node != node->tree->root &&
           (node->type != (attrs->st.st_mode & S_IFMT) ||
            (!has_weak_numbers(attrs->volume) && node->fingerprint != fingerprint_of(attrs) &&
             !node->kept_open && !node->is_open_elsewhere));
}

struct node *directory_get_node(struct directory *directory, const struct entry_key *key,
                                const struct node_attributes *attrs)
{
    struct vmio_tree *tree = directory->node->tree;
    struct node *node = directory_find_node(directory, key->hash, attrs);

    if (node && is_successor(node, attrs)) {
        node_mark_deleted(node);
        node = NULL;
    }
    if (!node && !(node = tree_add_node(tree, directory_id_of(directory, key->hash, attrs), attrs)))
        return NULL;

    node_get(node);
    if (key->hash == SELF_HASH)
        return node;
    node_confirm(node, attrs);
    if (tree_bound_node(tree, name_key(directory->node, key->hash)) != node)
        node_move(node, directory->node, key->name);
    if (!node->parent && node != tree->root) {
        node_put(node);
        return NULL;
    }
    return node;
}

struct node *tree_add_anonymous_node(struct vmio_tree *tree, const struct node_attributes *attrs)
{
    struct node *predecessor = tree_find_node(tree, first_id(tree, attrs));

    if (predecessor && !has_weak_numbers(attrs->volume))
        node_mark_deleted(predecessor);
    struct node *node = tree_add_node(tree, free_id(tree, attrs, 1), attrs);
    if (node) {
        node->is_unlinked = true;
        node_get(node);
    }
    return node;
}

/* ---- Asking the kernel. These sleep. ---- */

static bool shares_inode(struct vmio_tree *tree, struct backing *descriptor, int fd)
{
    backing_get(descriptor);
    cache_unlock(tree->cache);
    bool is_same = is_same_inode(descriptor->fd, fd);
    cache_lock(tree->cache);
    backing_put(tree->cache, descriptor);
    return is_same;
}

/* Waits for those of our renames and removals that are between the source and the nodes. */
static void await_moves(struct vmio_tree *tree)
{
    const struct move *oldest;

    for (uint64_t end = tree->begun_moves;
         (oldest = list_first(&tree->moving, struct move, link)) && oldest->number < end;)
        cache_sleep(tree->cache, &tree->moves, WAIT_LOCK);
}

static bool is_open_as(struct node *node, struct backing *live, int fd,
                       const struct node_attributes *attrs)
{
    const struct filesystem_traits *traits = &attrs->volume->device->traits;

    if (node->number == attrs->st.st_ino)
        return node->was_linked || (traits->local && !has_links(attrs)) ||
               shares_inode(node->tree, live, fd);
    /* An overlay's copy-up changes the number. On FUSE a new file may keep the old one's inode. */
    return (!traits->is_fuse || has_moved(node)) &&
           (node->was_linked || shares_inode(node->tree, live, fd));
}

void node_confirm_move(struct node *node)
{
    struct vmio_tree *tree = node->tree;
    struct backing *live = node->type == S_IFREG && has_moved(node) ? live_descriptor(node) : NULL;
    uint64_t moves = tree->moves;
    struct file_status status;
    if (!live)
        return;

    node_get(node);
    backing_get(live);
    if (SOURCE_CALL(tree, live->system->status(live->fd, &status)) == 0 && tree->moves == moves) {
        node->number = status.st.st_ino;
        node->confirmed_at = (uint32_t)moves;
    }
    backing_put(tree->cache, live);
    node_put(node);
}

bool directory_has_lost_name(struct directory *directory)
{
    struct node *node = directory->node;
    struct vmio_tree *tree = node->tree;
    struct node *parent = node->parent;
    struct backing *own = directory->descriptor;
    uint64_t moves = tree->moves;
    char name[NAME_MAX + 1];
    struct backing *named;
    bool is_other = false;

    if (!own || !node_volume(node)->device->traits.is_fuse ||
        directory_folds_case(parent->directory))
        return false;
    node_get(parent);
    backing_get(own);
    if (directory_open_path(parent, memcpy(name, node->name, strlen(node->name) + 1), &named) ==
        0) {
        is_other = !shares_inode(tree, own, named->fd) && tree->moves == moves &&
                   list_is_empty(&tree->moving) && !tree->reconnecting;
        backing_put(tree->cache, named);
    }
    if (is_other)
        node_lose_name(node, parent, name);
    backing_put(tree->cache, own);
    node_put(parent);
    return is_other;
}

bool node_recognizes(struct node *node, uint64_t key, int fd, const struct node_attributes *attrs)
{
    if (!is_same_kind(node, attrs))
        return false;
    if (!has_weak_numbers(attrs->volume))
        return node->number == attrs->st.st_ino && !is_successor(node, attrs);

    if (attrs->volume->device->traits.is_fuse)
        await_moves(node->tree);
    while (node->tree->reconnecting && !node->directory) /* its descriptors may still be dead */
        cache_sleep(node->tree->cache, &node->tree->reconnecting, WAIT_LOCK);
    struct backing *live = live_descriptor(node);
    bool is_same = live ? is_open_as(node, live, fd, attrs)
                        : node->parent && node->name_link.key == key && fits(node, attrs);
    if (is_same) {
        node_confirm(node, attrs);
        node_confirm_move(node);
    }
    return is_same;
}

/* For a node whose strong number has turned up under another name. */
static bool is_alive(struct node *node, struct node *parent, const char *name)
{
    const struct directory *directory = node->directory;
    struct cache *cache = node->tree->cache;
    struct backing *descriptor;

    if (node->kept_open || node->is_open_elsewhere || (directory && directory->descriptor))
        return true; /* the number cannot have passed on */
    if (directory && directory->handle_hash && !directory_open_path(parent, name, &descriptor)) {
        bool is_same = file_handle_hash(descriptor->fd) == directory->handle_hash;
        backing_put_and_wait(cache, descriptor);
        return is_same;
    }
    if (node_descriptor(node, &descriptor)) /* a bind mount or another spelling leaves its name */
        return false;
    backing_put_and_wait(cache, descriptor);
    return true;
}

static bool resolve_strong(struct node *parent, const struct entry_key *key,
                           const struct node_attributes *attrs)
{
    struct vmio_tree *tree = parent->tree;

    if (has_links(attrs) || tree->coherence == COHERENCE_EXCLUSIVE)
        return false;
    struct node *node = tree_find_node(tree, first_id(tree, attrs));
    if (!node || node == tree->root || node_has_name(node, parent, key->name))
        return false;

    node_get(node);
    tree_invalidate_first_name(tree, attrs->volume, attrs->st.st_ino);
    struct node_attributes fresh;
    directory_enter(parent->directory);
    bool is_unverified = directory_stat(parent->directory, key, &fresh) == 0 &&
                         !has_links(&fresh) && first_id(tree, &fresh) == node->link.key;
    directory_leave(parent->directory);
    if (is_unverified && !is_alive(node, parent, key->name))
        node_mark_deleted(node);
    node_put(node);
    return true;
}

/* Whether the name leads to the inode of a node that has another name, or another number. */
static bool proves_same(struct node *node, struct node *parent, const char *name,
                        struct node_attributes *attrs)
{
    struct vmio_tree *tree = node->tree;
    struct backing *named;
    struct backing *own = live_descriptor(node);

    if (own)
        backing_get(own);
    else if (node_descriptor(node, &own))
        return false;
    bool is_same = directory_open_path(parent, name, &named) == 0;
    if (is_same) {
        is_same = tree_ask(tree, named->fd, "", attrs) == 0 && is_same_kind(node, attrs) &&
                  (node->number == attrs->st.st_ino || node->directory ||
                   !attrs->volume->device->traits.is_fuse) &&
                  shares_inode(tree, own, named->fd);
        backing_put_and_wait(tree->cache, named);
    }
    backing_put_and_wait(tree->cache, own);
    return is_same && !node->is_deleted;
}

/* A server that ignores letter case may give each spelling of a directory an inode of its own. */
static bool adopt_spelling(struct node *parent, const char *name,
                           const struct node_attributes *attrs)
{
    struct node *node =
        directory_folds_case(parent->directory) ? directory_bound_to_spelling(parent, name) : NULL;

    if (!node || node_has_name(node, parent, name) || !is_same_kind(node, attrs))
        return false;
    node_get(node);
    node_confirm(node, attrs);
    node_move(node, parent, name);
    node_put(node);
    return true;
}

static bool resolve_weak(struct node *parent, const struct entry_key *key,
                         const struct node_attributes *attrs)
{
    struct vmio_tree *tree = parent->tree;
    struct node *node = tree_bound_node(tree, name_key(parent, key->hash));
    struct node_attributes fresh;

    if (node && fits(node, attrs))
        return false;
    if (adopt_spelling(parent, key->name, attrs))
        return false;
    /* Only a link that may be written is worth a call to a source that may be away. */
    if (attrs->volume->is_stored && (tree->is_read_only || !has_links(attrs)))
        return false;
    if (!node || !(node->directory || live_descriptor(node)))
        node = tree_find_node(tree, first_id(tree, attrs));
    if (!node || node == tree->root || !is_same_kind(node, attrs))
        return false;

    node_get(node);
    uint64_t moves = tree->moves;
    if (proves_same(node, parent, key->name, &fresh) && tree->moves == moves) {
        node_confirm(node, &fresh);
        if (!node->directory && (has_links(&fresh) || directory_folds_case(parent->directory)))
            node_add_alias(node, parent, key->name);
        else
            node_move(node, parent, key->name);
        directory_invalidate(parent->directory, key->name, INVALID_ATTRIBUTES);
    } else if (!node->parent && !live_descriptor(node)) {
        node_mark_deleted(node);
    }
    node_put(node);
    return true;
}

bool directory_resolve_identity(struct directory *directory, const struct entry_key *key,
                                const struct node_attributes *attrs)
{
    if (key->hash == SELF_HASH)
        return false;
    return has_weak_numbers(attrs->volume) ? resolve_weak(directory->node, key, attrs)
                                           : resolve_strong(directory->node, key, attrs);
}

/* ---- Records ---- */

void node_claim_file(struct node *node, struct file_status *status, void **owner)
{
    if (!has_weak_numbers(node_volume(node)))
        return;
    status->st.st_ino = node->link.key;
    node_get(node);
    *owner = node;
}

void node_disown_file(struct node *node)
{
    struct stat record = node_record(node);

    files_disown(node->tree->meta->files, &record, node);
}
