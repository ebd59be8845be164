/* Walks a file or a tree of the source. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "mount/kernel_cache/kernel_cache.h"
#include "mount/rules/apply.h"
#include "util/error.h"

#define LISTED_AT_ONCE 16

static int walk_node(struct walk *walk, struct node *node);

static int walk_child(struct walk *walk, struct node *directory, const struct listed *listed)
{
    size_t len = strlen(walk->path);
    size_t room = sizeof walk->path - len;
    struct node_attributes attrs;
    struct node *child;
    int error = 0;

    if (!S_ISDIR(listed->st.st_mode) && !S_ISREG(listed->st.st_mode) &&
        !(S_ISLNK(listed->st.st_mode) && walk->loads_links))
        return 0;
    if ((size_t)snprintf(walk->path + len, room, "%s%s", len ? "/" : "", listed->name) >= room) {
        walk->has_left_out = true;
    } else if (tree_lookup(directory, listed->name, &attrs, &child) == 0) {
        error = walk_node(walk, child);
        node_release(child);
    }
    walk->path[len] = '\0';
    return error;
}

static int walk_node(struct walk *walk, struct node *node)
{
    if (S_ISLNK(node_type(node)) && walk->loads_links)
        node_readlink(node, &(char){0}, 1);
    int error =
        S_ISDIR(node_type(node)) || node_type(node) == S_IFREG ? walk->visit(walk, node) : 0;
    if (error || !S_ISDIR(node_type(node)))
        return error == WALK_SKIP ? 0 : error;

    struct listed *listed = malloc(LISTED_AT_ONCE * sizeof *listed);
    int count = listed ? 1 : -ENOMEM;
    for (uint64_t position = LISTING_START; count > 0 && !error;) {
        count = tree_list(node, position, true, listed, LISTED_AT_ONCE);
        for (int i = 0; i < count && !error; i++) {
            position = listed[i].position;
            error = walk_child(walk, node, &listed[i]);
        }
    }
    free(listed);
    if (count < 0 && count != -ESTALE && count != -ENOENT && count != -EACCES)
        return fail_errno(count, "cannot list %s", walk->path);
    return error;
}

int walk_set_path(struct walk *walk, const char *path)
{
    path += strspn(path, "/");
    if (strlen(path) >= sizeof walk->path)
        return fail(-ENAMETOOLONG, "the path is longer than %d bytes", PATH_MAX - 1);
    memcpy(walk->path, path, strlen(path) + 1);
    return 0;
}

int walk_tree(struct walk *walk)
{
    struct node *node;
    int error = tree_resolve(walk->mount->tree, walk->path, &node);
    if (error)
        return fail_errno(error, "cannot find %s", walk->path);

    error = walk_node(walk, node);
    node_release(node);
    if (!error && walk->has_left_out)
        return fail(-ENAMETOOLONG, "paths of more than %d bytes were left out", PATH_MAX - 1);
    return error;
}

static int open_and_act(struct node *node, int (*act)(struct vmio_file *, void *), void *context)
{
    struct vmio_file *handle;
    int error = node_open_for_reading(node, 0, NO_USER, &handle);
    if (error)
        return error;

    if (settings_for_node(node).flags & RULE_TIER_NEVER)
        handle_leave_tier(handle);
    error = act(handle, context);
    handle_close(handle, false);
    return error;
}

int with_file(struct mount *mount, struct node *node,
              int (*act)(struct vmio_file *handle, void *context), void *context)
{
    char name[NAME_MAX + 1];
    struct node_attributes attrs;
    struct node *parent = node_parent(node, name);
    int error = open_and_act(node, act, context);

    /* It has changed since it was cached, so the name may have another node now. */
    if (error == -ESTALE)
        notify_attributes(mount, inode_of(node));
    if (error == -ESTALE && parent && tree_lookup(parent, name, &attrs, &node) == 0) {
        if (node_type(node) == S_IFREG)
            error = open_and_act(node, act, context);
        node_release(node);
    }
    if (parent)
        node_release(parent);
    return error == -ESTALE ? 0 : error;
}
