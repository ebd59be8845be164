/* Calls that change names. Each goes to the source at once, and invalidates what it touched. */
#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "file/read/tiered.h"
#include "meta/tree.h"
#include "util/error.h"

/* For a server to hear that we have closed a file which it keeps under a hidden name. */
#define HIDDEN_FILE_TRIES 100
#define HIDDEN_FILE_PAUSE_US 10000

/* A name in an open directory, and what is there before the change. */
struct place {
    struct node *directory;
    struct entry_key key;
    struct backing *descriptor;
    bool exists, is_changing;
    struct node_attributes attrs;
    struct stat record;     /* with the type and the count of links */
    struct backing *victim; /* what is there, if it is to lose its name */
};

static int open_directory(struct place *place, struct node *directory, const char *name)
{
    *place = (struct place){.directory = directory};
    if (!directory->directory)
        return -ENOTDIR;
    if (strlen(name) > NAME_MAX)
        return -ENAMETOOLONG;
    place->key = tree_key(directory->tree, name);
    int error = node_descriptor(directory, &place->descriptor);
    if (error)
        place->descriptor = NULL;
    return error;
}

static void announce_change(struct place *place)
{
    place->is_changing = true;
    place->directory->directory->name_changes++;
    place->directory->tree->stored.name_changes++;
    directory_prepare_change(place->directory->directory);
}

static int open_place(struct place *place, struct node *directory, const char *name)
{
    int error = open_directory(place, directory, name);

    if (!error)
        announce_change(place);
    return error;
}

/* A failed call may have changed something too, or shown that the cache was wrong. */
static void close_place(struct place *place)
{
    struct cache *cache = place->directory->tree->cache;

    if (!place->descriptor)
        return;
    directory_invalidate(place->directory->directory, place->key.name, INVALID_EXISTENCE);
    directory_invalidate(place->directory->directory, SELF, INVALID_ATTRIBUTES);
    place->directory->tree->space_changes++;
    place->directory->directory->name_changes -= place->is_changing;
    place->directory->tree->stored.name_changes -= place->is_changing;
    backing_put(cache, place->descriptor);
}

static void stat_place(struct place *place, int dirfd, const char *name)
{
    struct directory *directory = place->directory->directory;

    place->exists = tree_ask(place->directory->tree, dirfd, name, &place->attrs) == 0;
    if (!place->exists)
        return;
    if (has_weak_numbers(place->attrs.volume))
        directory_resolve_identity(directory, &place->key, &place->attrs);
    place->record = directory_record_of(directory, place->key.hash, &place->attrs);
    place->record.st_mode = place->attrs.st.st_mode;
    place->record.st_nlink = place->attrs.st.st_nlink;
}

static void inspect(struct place *place)
{
    stat_place(place, place->descriptor->fd, place->key.name);
}

static struct node *node_at(const struct place *place)
{
    return place->exists
               ? directory_find_node(place->directory->directory, place->key.hash, &place->attrs)
               : NULL;
}

static void begin_change_at(struct own_change *change, const struct place *place)
{
    change_begin(change, S_ISREG(place->record.st_mode) ? node_at(place) : NULL);
    if (place->exists)
        tree_prepare_change(place->directory->tree, &place->attrs);
}

static void invalidate_inode_at(const struct place *place)
{
    if (place->exists)
        tree_invalidate_inode(place->directory->tree, place->attrs.volume, place->attrs.st.st_ino);
}

static bool is_last_name(const struct place *place)
{
    return S_ISDIR(place->record.st_mode) || place->record.st_nlink <= 1;
}

/* inspect, for what is about to lose its name: while it is held, no new file can get its number. */
static void inspect_victim(struct place *place)
{
    struct vmio_tree *tree = place->directory->tree;

    /* A server would keep a file that we have open under a hidden name. */
    if (!node_volume(place->directory)->device->traits.local) {
        inspect(place);
        if (!place->exists || (S_ISREG(place->record.st_mode) && is_last_name(place)))
            return;
    }
    int fd = BACKING_CALL(
        tree, openat(place->descriptor->fd, place->key.name, O_PATH | O_NOFOLLOW | O_CLOEXEC));

    place->victim = fd < 0 ? NULL : tree_wrap_descriptor(tree, fd);
    if (place->victim)
        stat_place(place, fd, "");
    else if (fd != -ENOENT)
        inspect(place);
}

/* Whoever still has the node may go on using it, if keeps_usable. */
static void note_removal(struct place *place, bool keeps_usable)
{
    struct vmio_tree *tree = place->directory->tree;
    struct node *node = node_at(place);

    invalidate_inode_at(place);
    if (place->exists)
        tree_drop_nameless(
            tree, directory_id_of(place->directory->directory, place->key.hash, &place->attrs));
    if (!node)
        return;
    if (keeps_usable && is_last_name(place) && place->victim && !node->kept_open) {
        node->kept_open = place->victim;
        backing_get(node->kept_open);
    }
    /* A kernel that gathers writes now sets the file's times, and would remember a failure. */
    if (tree->coherence == COHERENCE_EXCLUSIVE && !is_last_name(place) && place->victim)
        tree_keep_nameless(tree, node->link.key, place->victim);
    node->is_unlinked = is_last_name(place);
    if (node->is_unlinked)
        node_mark_deleted(node);
    else
        node_lose_name(node, place->directory, place->key.name);
}

static void begin_move(struct vmio_tree *tree, struct move *move)
{
    move->number = tree->begun_moves++;
    list_init(&move->link);
    list_move_back(&tree->moving, &move->link);
}

static void end_move(struct vmio_tree *tree, struct move *move)
{
    list_remove(&move->link);
    tree->moves++;
    cache_wake(tree->cache, &tree->moves);
}

/* Without the lock. The space is free when it returns, unless someone still uses the file. */
static void release_victim(const struct place *place, bool has_lost_name)
{
    struct vmio_tree *tree = place->directory->tree;

    if (has_lost_name && place->exists && S_ISREG(place->record.st_mode))
        files_note_unlink(tree->meta->files, &place->record);
    if (!place->victim)
        return;
    cache_lock(tree->cache);
    backing_put_and_wait(tree->cache, place->victim);
    cache_unlock(tree->cache);
}

/* ---- Making ---- */

int tree_make(struct node *directory, const char *name, mode_t mode, dev_t device,
              const char *target)
{
    struct vmio_tree *tree = directory->tree;
    struct place place;

    cache_lock(tree->cache);
    int error = open_place(&place, directory, name);
    if (!error) {
        int fd = place.descriptor->fd;
        uint32_t generation = tree->last_generation;
        struct tier_change change; /* the tier may have the listing of a predecessor */
        tiered_begin_change(node_volume(directory)->device, &change, fd, name, NULL);
        if (S_ISLNK(mode))
            error = BACKING_CALL(tree, symlinkat(target, fd, name));
        else if (S_ISDIR(mode))
            error = BACKING_CALL(tree, mkdirat(fd, name, mode & ALLPERMS));
        else
            error = BACKING_CALL(tree, mknodat(fd, name, mode, device));
        tier_end_change(&change);
        /* Others have removed it, and a server may give the new one the same number. */
        struct node *former = error ? NULL : node_bound_to(directory, name);
        if (former && (int32_t)(former->generation - generation) <= 0)
            node_lose_name(former, directory, name);
    }
    close_place(&place);
    cache_unlock(tree->cache);
    return error;
}

/* A server that gives each name a number of its own will also give each its own attributes. */
static void note_link(struct node *node, int own_fd, struct place *place)
{
    struct vmio_tree *tree = node->tree;
    struct node_attributes attrs;

    /* An overlay may have copied it up. */
    if (node_volume(node)->device->traits.local && tree_ask(tree, own_fd, "", &attrs) == 0)
        node_confirm(node, &attrs);
    if (tree_ask(tree, place->descriptor->fd, place->key.name, &attrs) || node->is_deleted ||
        node->number != attrs.st.st_ino)
        return;
    node->was_linked |= attrs.volume->device->traits.is_fuse;
    node_add_alias(node, place->directory, place->key.name);
}

int tree_link(struct node *node, struct node *directory, const char *name)
{
    struct vmio_tree *tree = directory->tree;
    char path[FD_PATH_BYTES];
    struct backing *source;
    struct place place = {.directory = directory};
    struct own_change change;

    cache_lock(tree->cache);
    int error = change_begin(&change, node);
    if (!error)
        error = open_place(&place, directory, name) ?: node_descriptor(node, &source);
    if (!error) {
        error = BACKING_CALL(tree, linkat(AT_FDCWD, fd_path(source->fd, path), place.descriptor->fd,
                                          name, AT_SYMLINK_FOLLOW));
        node_invalidate_locked(node);
        if (!error && has_weak_numbers(node_volume(node)))
            note_link(node, source->fd, &place);
        backing_put_and_wait(tree->cache, source);
    }
    close_place(&place);
    change_end(&change);
    struct stat record = node_record(node);
    bool is_remote = !node_volume(node)->device->traits.local;
    cache_unlock(tree->cache);
    if (!error &&
        is_remote) /* the new name may get pages of its own; a failure stays with the file */
        files_write_inode(tree->meta->files, &record);
    return error;
}

/* ---- Opening by name ---- */

struct opening {
    struct place place;
    struct open_request request;
    struct node *anonymous;
};

/* Returns the node of what was opened, with a reference, or NULL. */
static struct node *node_for_file(struct opening *opening, int fd)
{
    struct place *place = &opening->place;
    struct directory *directory = place->directory->directory;
    struct node *node = node_bound_to(place->directory, place->key.name);

    if (node && (opening->request.flags & O_EXCL))
        node_lose_name(node, place->directory, place->key.name);
    directory_resolve_identity(directory, &place->key, &place->attrs);
    while ((node = directory_get_node(directory, &place->key, &place->attrs))) {
        if (node_recognizes(node, node->name_link.key, fd, &place->attrs))
            break;
        node_lose_name(node, place->directory, place->key.name);
        node_put(node);
    }
    return node;
}

static int identify(void *context, int fd, struct file_status *status, void **owner)
{
    struct opening *opening = context;
    struct place *place = &opening->place;
    struct vmio_tree *tree = place->directory->tree;
    int error = tree_take_status(tree, fd, "", status, &place->attrs);

    place->exists = !error;
    if (!error && place->is_changing)
        tree_prepare_change(tree, &place->attrs);
    opening->request.is_exclusive = tree->coherence == COHERENCE_EXCLUSIVE;
    bool is_anonymous = (opening->request.flags & O_TMPFILE) == O_TMPFILE;
    if (!error && !has_weak_numbers(place->attrs.volume) && (opening->request.flags & O_EXCL))
        files_free_number(tree->meta->files, &status->st);
    if (error || (!is_anonymous && !has_weak_numbers(place->attrs.volume)))
        return error;

    struct node *node =
        is_anonymous ? tree_add_anonymous_node(tree, &place->attrs) : node_for_file(opening, fd);
    if (!node)
        return fail(-ENOMEM, "the budget has no room for another name");
    opening->request.is_exclusive &= !node_may_have_twin(node, &place->attrs);
    if ((opening->request.flags & O_ACCMODE) != O_RDONLY)
        node_note_writer(node, &place->attrs);
    node_claim_file(node, status, owner);
    if (is_anonymous)
        opening->anonymous = node;
    else
        node_put(node);
    return 0;
}

/* Called with the lock. */
static int open_in(struct node *directory, struct opening *opening, struct vmio_file **handle)
{
    struct vmio_tree *tree = directory->tree;
    struct open_request *request = &opening->request;
    struct place *place = &opening->place;
    int error = open_directory(place, directory, request->path);
    if (error)
        return error;

    if (place->key.hash != SELF_HASH && (request->flags & (O_ACCMODE | O_CREAT)) != O_RDONLY)
        announce_change(place);
    request->dirfd = place->descriptor->fd;
    request->flags |= O_NOFOLLOW;
    request->identify = identify;
    request->context = opening;
    cache_unlock(tree->cache);
    error = handle_open(tree->meta->files, request, handle);
    cache_lock(tree->cache);
    if (!error && (*handle)->writable)
        invalidate_inode_at(place);
    if (place->is_changing || (error && place->key.hash != SELF_HASH))
        close_place(place);
    else
        backing_put(tree->cache, place->descriptor);
    return error;
}

int tree_open_file(struct node *directory, struct open_request request, struct vmio_file **handle)
{
    struct opening opening = {.request = request};

    cache_lock(directory->tree->cache);
    int error = open_in(directory, &opening, handle);
    node_put(opening.anonymous);
    cache_unlock(directory->tree->cache);
    return error;
}

int tree_open_anonymous(struct node *directory, struct open_request request, struct node **node,
                        struct vmio_file **handle)
{
    struct opening opening = {.request = request};

    opening.request.path = SELF;
    opening.request.flags |= O_TMPFILE;
    cache_lock(directory->tree->cache);
    int error = open_in(directory, &opening, handle);
    *node = opening.anonymous;
    if (error)
        node_put(*node);
    else
        node_keep_descriptor(*node, (*handle)->backing);
    cache_unlock(directory->tree->cache);
    return error;
}

/* ---- Removing and renaming ---- */

/* Spares the next listing a stat for a name that we know to be gone. */
static void record_absence(struct place *place, struct ticket before)
{
    struct directory *directory = place->directory->directory;
    bool is_undisturbed = directory_accepts(directory, &place->key, before);

    close_place(place);
    if (!is_undisturbed)
        return;
    struct ticket now = tree_ticket(place->directory->tree);
    directory_enter(directory);
    directory_record(directory, &place->key, NULL, now);
    directory_leave(directory);
}

/* Without the lock. FUSE and NFS keep an open, deleted file under such a name. */
static bool has_only_hidden_files(int dirfd, const char *name)
{
    int fd = openat(dirfd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    DIR *listing = fd < 0 ? NULL : fdopendir(fd);
    const struct dirent *entry;

    if (!listing) {
        if (fd >= 0)
            close(fd);
        return false;
    }
    while ((entry = readdir(listing)) &&
           (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0 ||
            fnmatch("@(.fuse_hidden|.nfs)+([0-9a-f])", entry->d_name, FNM_EXTMATCH) == 0))
        ;
    closedir(listing);
    return !entry;
}

/* Without the lock. */
static int remove_directory(const struct place *place, bool is_local)
{
    int dirfd = place->descriptor->fd;

    for (int tries = 1;; tries++) {
        int error = (int)errno_result(unlinkat(dirfd, place->key.name, AT_REMOVEDIR));
        if (error != -ENOTEMPTY || is_local || tries == HIDDEN_FILE_TRIES ||
            !has_only_hidden_files(dirfd, place->key.name))
            return error;
        usleep(HIDDEN_FILE_PAUSE_US);
    }
}

/* A server would keep it under a hidden name for as long as write-back has its descriptor. */
static void let_go_of_victim(const struct place *place)
{
    struct vmio_tree *tree = place->directory->tree;

    if (!place->exists || !S_ISREG(place->record.st_mode) ||
        place->attrs.volume->device->traits.local)
        return;
    cache_unlock(tree->cache);
    files_let_go(tree->meta->files, &place->record);
    cache_lock(tree->cache);
}

int tree_remove(struct node *directory, const char *name, bool is_directory)
{
    struct vmio_tree *tree = directory->tree;
    struct place place;

    cache_lock(tree->cache);
    struct ticket ticket = tree_ticket(tree);
    int error = open_place(&place, directory, name);
    if (!error) {
        struct own_change change;
        inspect_victim(&place);
        begin_change_at(&change, &place);
        let_go_of_victim(&place);
        bool is_local = node_volume(directory)->device->traits.local;
        struct tier_change leaving;
        tiered_begin_change(node_volume(directory)->device, &leaving, place.descriptor->fd, name,
                            place.exists && !is_directory ? &place.attrs.st : NULL);
        struct move move;
        begin_move(tree, &move);
        error = is_directory ? SOURCE_CALL(tree, remove_directory(&place, is_local))
                             : BACKING_CALL(tree, unlinkat(place.descriptor->fd, name, 0));
        /* A regular file that is in use is held already, and another must not keep its space. */
        if (!error)
            note_removal(&place, !S_ISREG(place.record.st_mode));
        end_move(tree, &move);
        tier_end_change(&leaving);
        change_end(&change);
    }
    if (error)
        close_place(&place);
    else
        record_absence(&place, ticket);
    cache_unlock(tree->cache);
    release_victim(&place, !error);
    return error;
}

/* A crash must leave the old contents or the new. */
static int sync_replacement(const struct place *place)
{
    struct vmio_tree *tree = place->directory->tree;

    if (!place->exists || !S_ISREG(place->record.st_mode))
        return 0;
    cache_unlock(tree->cache);
    int error = files_sync_inode(tree->meta->files, &place->record);
    cache_lock(tree->cache);
    return error;
}

/* node was at from, and has a reference. */
static void follow(struct node *node, const struct place *from, const struct place *to)
{
    invalidate_inode_at(from);
    if (!node)
        return;
    if (is_last_name(from))
        node_drop_aliases(node);
    if (node->aliases && !node_has_name(node, from->directory, from->key.name)) {
        node_lose_name(node, from->directory, from->key.name);
        node_add_alias(node, to->directory, to->key.name);
    } else {
        node_move(node, to->directory, to->key.name);
    }
    node->moved_at = (uint32_t)node->tree->moves + 1;
    node_invalidate_locked(node);
    node_put(node);
}

/* Returns the node that a rename of this name takes along, with a reference, or NULL. */
static struct node *take_node(const struct place *place)
{
    struct node *node = node_at(place);

    /* A directory that we know by another name may be a former owner of the number. */
    if (!node || (node->directory && !node_has_name(node, place->directory, place->key.name) &&
                  !directory_folds_case(place->directory->directory)))
        return NULL;
    node_get(node);
    return node;
}

static void note_rename(struct place *from, struct place *to, bool exchanges)
{
    struct node *moved = take_node(from);
    struct node *other = exchanges ? take_node(to) : NULL;

    if (!exchanges)
        note_removal(to, true);            /* someone may be between its lookup and its open */
    if (other && moved && moved->is_bound) /* or it would seem to have lost its name for good */
        node_move(other, NULL, NULL);
    follow(moved, from, to);
    if (exchanges)
        follow(other, to, from);
}

static bool are_one_file(const struct place *a, const struct place *b)
{
    return a->exists && b->exists && a->record.st_dev == b->record.st_dev &&
           a->record.st_ino == b->record.st_ino &&
           (!has_weak_numbers(a->attrs.volume) || node_at(a));
}

/* The source has one file for both, so the rename only changes its spelling. */
static bool are_one_name(const struct place *a, const struct place *b)
{
    return a->directory == b->directory && directory_folds_case(a->directory->directory) &&
           a->exists && b->exists &&
           (are_one_file(a, b) || strcasecmp(a->key.name, b->key.name) == 0);
}

/* What the tier has below a name may be of a directory that others have removed. */
static void leave_tier(const struct place *place, const struct place *other,
                       struct tier_change *change)
{
    const struct stat *st = place->exists ? &place->attrs.st : NULL;

    if (!st && other->exists && S_ISDIR(other->attrs.st.st_mode))
        st = &other->attrs.st;
    tiered_begin_change(node_volume(place->directory)->device, change, place->descriptor->fd,
                        place->key.name, st);
}

/* Afterwards, to->exists says whether something lost its name there. */
static int rename_places(struct place *from, struct place *to, unsigned flags)
{
    struct vmio_tree *tree = from->directory->tree;
    bool exchanges = (flags & RENAME_EXCHANGE) != 0;

    to->exists &= !are_one_name(from, to);
    bool is_same_file = are_one_file(from, to);
    if (to->exists && !is_same_file && !(flags & RENAME_NOREPLACE)) {
        int error = sync_replacement(from);
        if (!error && exchanges)
            error = sync_replacement(to);
        if (error)
            return error;
        if (!exchanges)
            let_go_of_victim(to);
    }

    struct tier_change leaving[2];
    leave_tier(from, to, &leaving[0]);
    leave_tier(to, from, &leaving[1]);
    struct move move;
    begin_move(tree, &move);
    int error = BACKING_CALL(tree, renameat2(from->descriptor->fd, from->key.name,
                                             to->descriptor->fd, to->key.name, flags));
    if (!error && !is_same_file)
        note_rename(from, to, exchanges);
    end_move(tree, &move);
    tier_end_change(&leaving[0]);
    tier_end_change(&leaving[1]);
    struct node *moved = error ? NULL : node_bound_to(to->directory, to->key.name);
    if (moved)
        node_confirm_move(moved);
    to->exists &= !exchanges && !is_same_file;
    return error;
}

int tree_rename(struct node *from, const char *from_name, struct node *to, const char *to_name,
                unsigned flags)
{
    struct cache *cache = from->tree->cache;
    struct place source;
    struct place target = {.directory = to};

    cache_lock(cache);
    int error = open_place(&source, from, from_name);
    if (!error)
        error = open_place(&target, to, to_name);
    if (!error) {
        struct own_change moved;
        struct own_change replaced;
        inspect(&source);
        inspect_victim(&target);
        begin_change_at(&moved, &source);
        begin_change_at(&replaced, &target);
        error = rename_places(&source, &target, flags);
        change_end(&moved);
        change_end(&replaced);
    }
    close_place(&source);
    close_place(&target);
    cache_unlock(cache);
    release_victim(&target, !error);
    return error;
}
