/*
 * Changes that others make in the source. inotify cannot tell them from our own, so an event is
 * only a hint: it invalidates an entry, and a stat says what is true.
 */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "meta/tree.h"

#define NAME_EVENTS (IN_CREATE | IN_DELETE | IN_MOVED_FROM | IN_MOVED_TO)
#define EVENTS (NAME_EVENTS | IN_MODIFY | IN_ATTRIB | IN_CLOSE_WRITE | IN_EXCL_UNLINK | IN_ONLYDIR)
#define EVENT_BUFFER_BYTES 65536

/* After a batch the watcher rests, so that the events of a busy file merge. */
#define REST_MS 20
#define SEARCH_MS 1000 /* between two looks for a source that is away */

/* Without the lock. */
static void report_limit(const struct vmio_tree *tree, const char *resource)
{
    if (tree->observer.limit_reached)
        tree->observer.limit_reached(tree->observer.context, resource);
}

static bool has_watch(const struct directory *directory)
{
    return directory->watch_state == WATCH_ON || directory->watch_state == WATCH_UNVERIFIED;
}

static void forget_watch(struct directory *directory)
{
    treap_remove(&directory->node->tree->watches, &directory->watch);
    directory->watch_state = WATCH_NONE;
}

void directory_watch(struct directory *directory)
{
    struct vmio_tree *tree = directory->node->tree;
    char path[FD_PATH_BYTES];
    struct backing *descriptor;

    if (directory->node->is_deleted || node_descriptor(directory->node, &descriptor))
        return;
    /* A network store within a local source would take the watch, and report nothing. */
    bool is_silent = !tree_is_remote(tree) && !node_volume(directory->node)->device->traits.local;
    int number = is_silent
                     ? -EOPNOTSUPP
                     : BACKING_CALL(tree, inotify_add_watch(tree->inotify,
                                                            fd_path(descriptor->fd, path), EVENTS));
    if (number == -ENOSPC) {
        cache_unlock(tree->cache);
        report_limit(tree, "watches");
        cache_lock(tree->cache);
    }
    backing_put(tree->cache, descriptor);
    if (directory->watch_state == WATCH_ON)
        return;
    if (has_watch(directory) && (uint64_t)number == directory->watch.key)
        forget_watch(directory);
    else
        directory_unwatch(directory);
    if (number < 0 || treap_find(tree->watches, (uint64_t)number)) {
        cache_count(tree->cache, META_UNWATCHED, directory->watch_state == WATCH_NONE);
        directory->watch_state = WATCH_REFUSED;
        return;
    }
    directory->watch.key = (uint64_t)number;
    treap_insert(&tree->watches, &directory->watch);
    directory->watch_state = WATCH_ON;
    directory_expire(directory); /* others may have asked the source before the watch began */
}

void directory_unwatch(struct directory *directory)
{
    struct vmio_tree *tree = directory->node->tree;

    if (!has_watch(directory))
        return;
    if (tree->inotify >= 0)
        inotify_rm_watch(tree->inotify, (int)directory->watch.key);
    forget_watch(directory);
    directory->trusted_since_ns = 0;
}

/* ---- Events ---- */

/* Its next use renews the watch. To end them all here would fill the queue again. */
static void expire_node(struct node *node, const void *context)
{
    struct directory *directory = node->directory;

    if (!directory)
        return;
    directory_expire(directory);
    if (directory->watch_state == WATCH_ON) {
        directory->watch_state = WATCH_UNVERIFIED;
        directory->trusted_since_ns = 0;
    }
}

static struct directory *directory_of(const struct vmio_tree *tree,
                                      const struct inotify_event *event)
{
    struct treap *watch = event->wd < 0 ? NULL : treap_find(tree->watches, (uint64_t)event->wd);

    return watch ? CONTAINER_OF(watch, struct directory, watch) : NULL;
}

/* A file that loses one of several names changes, and no event says so under the others. */
static void invalidate_name(struct directory *directory, const char *name)
{
    struct vmio_tree *tree = directory->node->tree;
    struct entry_key key = tree_key(tree, name);
    const struct entry *entry = entries_find(&directory->entries, &key);
    struct node_attributes attrs = {0};

    if (entry)
        directory_read_entry(directory, entry, &attrs);
    directory_invalidate(directory, name, INVALID_EXISTENCE);
    struct node *node = attrs.st.st_nlink > 1 && !S_ISDIR(attrs.st.st_mode)
                            ? directory_find_node(directory, key.hash, &attrs)
                            : NULL;
    if (node)
        report_node(node, false);
}

/*
 * The kernel ends a watch when its directory is removed or unmounted. Another may have its name and
 * number by now, and must get a node of its own, or the observer would keep what was in this one.
 */
static void retire(struct directory *directory)
{
    struct node *node = directory->node;
    struct node *parent = node->parent;
    char name[NAME_MAX + 1];

    directory_unwatch(directory);
    if (!parent) {
        node_mark_deleted(node);
        return;
    }
    memcpy(name, node->name, strlen(node->name) + 1);
    node_get(parent);
    node_mark_deleted(node);
    directory_invalidate(parent->directory, name, INVALID_EXISTENCE);
    report_name(parent, name);
    node_put(parent);
}

static void invalidate(struct vmio_tree *tree, const struct inotify_event *event)
{
    struct directory *directory = directory_of(tree, event);

    if (event->mask & IN_Q_OVERFLOW) {
        cache_count(tree->cache, META_OVERFLOWS, 1);
        tree_for_each_node(tree, expire_node, NULL);
        tree_for_each_node(tree, report_node_and_name, NULL);
    } else if (directory && (event->mask & IN_IGNORED)) {
        retire(directory);
    } else if (directory) {
        if (!event->len || (event->mask & NAME_EVENTS))
            directory_invalidate(directory, SELF, INVALID_ATTRIBUTES);
        if (event->mask & NAME_EVENTS)
            invalidate_name(directory, event->name);
        else if (event->len)
            directory_invalidate(directory, event->name, INVALID_ATTRIBUTES);
    }
}

static void directory_drop_from_tier(const struct directory *directory, const char *name)
{
    struct tier *tier = directory->node->tree->meta->files->tier;
    char path[PATH_MAX + NAME_MAX + 1];

    if (!tier || node_path_locked(directory->node, path, PATH_MAX))
        return;
    size_t len = strlen(path);
    snprintf(path + len, sizeof path - len, "%s%s", len ? "/" : "", name);
    tier_forget_path(tier, path);
}

static void examine_name(struct directory *directory, const struct inotify_event *event)
{
    struct vmio_tree *tree = directory->node->tree;
    struct entry_key key = tree_key(tree, event->name);
    struct node_attributes attrs;
    bool was_written = false;

    directory_enter(directory);
    bool exists = directory_stat(directory, &key, &attrs) == 0;
    struct node *node = exists ? directory_find_node(directory, key.hash, &attrs) : NULL;
    bool is_as_we_knew = node && node_has_name(node, directory->node, event->name);

    if (exists && attrs.st.st_nlink > 1 && !S_ISDIR(attrs.st.st_mode)) {
        tree_invalidate_inode(tree, attrs.volume, attrs.st.st_ino);
        if (!node && (event->mask & NAME_EVENTS))
            tree_invalidate_first_name(tree, attrs.volume, attrs.st.st_ino);
        node = node ?: tree_find_node(tree, tree_number_key(tree, attrs.volume, attrs.st.st_ino));
    }
    /* Linux sets the times before it moves the data, so we may have old bytes with new times. */
    if (exists && S_ISREG(attrs.st.st_mode) && (event->mask & (IN_MODIFY | IN_CLOSE_WRITE))) {
        struct stat record = directory_record_of(directory, key.hash, &attrs);
        was_written = files_suspect(tree->meta->files, &record, true);
    }
    if (was_written)
        directory_drop_from_tier(directory, event->name);
    if (node) {
        node_get(node);
        if (node->directory && node->is_bound && (event->mask & NAME_EVENTS) &&
            directory_has_lost_name(node->directory))
            is_as_we_knew = false;
        if (!is_as_we_knew)
            node_invalidate_locked(node);
        report_node(node, was_written);
        node_put(node);
    }
    if ((event->mask & NAME_EVENTS) && !is_as_we_knew)
        report_name(directory->node, event->name);
    directory_leave(directory);
}

static bool repeats(const struct inotify_event *event, const struct inotify_event *before)
{
    return before && before->wd == event->wd && before->mask == event->mask &&
           before->len == event->len && !(event->mask & NAME_EVENTS) &&
           memcmp(before->name, event->name, event->len) == 0;
}

static const struct inotify_event *event_after(const struct inotify_event *event)
{
    return (const void *)(event->name + event->len);
}

/* All invalidations come first, so that one stat serves all the events of a name. */
static void handle_events(struct vmio_tree *tree, const void *events, const void *end)
{
    const struct inotify_event *before = NULL;
    int reported_watch = -1;

    cache_lock(tree->cache);
    if (tree->has_missed_events) { /* the end of the old watches has woken us */
        sleep_lock(tree->cache, &tree->reconnecting);
        tree->has_missed_events = false;
        sleep_unlock(tree->cache, &tree->reconnecting);
        tree_for_each_node(tree, report_node_and_name, NULL);
    }
    for (const struct inotify_event *event = events; (const void *)event < end;
         event = event_after(event))
        invalidate(tree, event);
    for (const struct inotify_event *event = events; (const void *)event < end;
         before = event, event = event_after(event)) {
        struct directory *directory = directory_of(tree, event);
        if (directory && event->len && !repeats(event, before))
            examine_name(directory, event);
        directory = directory_of(tree, event);
        if (directory && (!event->len || (event->mask & NAME_EVENTS)) &&
            event->wd != reported_watch) {
            reported_watch = event->wd;
            report_node(directory->node, false);
        }
    }
    cache_unlock(tree->cache);
}

static bool find_source(struct vmio_tree *tree)
{
    cache_lock(tree->cache);
    int error = tree_attach(tree);
    cache_unlock(tree->cache);
    return !error;
}

static void *watch(void *argument)
{
    struct vmio_tree *tree = argument;
    struct pollfd sources[] = {{tree->stop_event, POLLIN}, {tree->inotify, POLLIN}};
    _Alignas(struct inotify_event) char events[EVENT_BUFFER_BYTES];

    while (!find_source(tree))
        if (poll(sources, 1, SEARCH_MS) > 0)
            return NULL;
    handle_events(tree, events, events);
    while (poll(sources, COUNT_OF(sources), -1) < 0 || !sources[0].revents) {
        ssize_t len = read(tree->inotify, events, sizeof events);
        if (len > 0)
            handle_events(tree, events, events + len);
        if (len < EVENT_BUFFER_BYTES / 2)
            poll(sources, 1, REST_MS);
    }
    return NULL;
}

static void close_sources(struct vmio_tree *tree)
{
    cache_lock(tree->cache);
    int sources[] = {tree->inotify, tree->stop_event};
    tree->inotify = tree->stop_event = -1;
    cache_unlock(tree->cache);
    for (size_t i = 0; i < COUNT_OF(sources); i++)
        if (sources[i] >= 0)
            close(sources[i]);
}

int watcher_start(struct vmio_tree *tree)
{
    tree->inotify = inotify_init1(IN_CLOEXEC | IN_NONBLOCK);
    bool is_at_limit = tree->inotify < 0 && errno == EMFILE;
    tree->stop_event = eventfd(0, EFD_CLOEXEC);
    if (is_at_limit && tree->stop_event >= 0) /* otherwise it is the limit on descriptors */
        report_limit(tree, "instances");

    int error =
        tree->inotify < 0 || tree->stop_event < 0
            ? -EMFILE
            : tree->cache->system->thread_start(&tree->watcher, "vmio-watcher", watch, tree);
    if (error)
        close_sources(tree);
    return error;
}

void watcher_stop(struct vmio_tree *tree)
{
    if (tree->stop_event < 0)
        return;
    eventfd_write(tree->stop_event, 1);
    tree->cache->system->thread_join(tree->watcher);
    close_sources(tree);
}
