/* The public calls on trees. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "lib/checks.h"

#define LISTED_AT_ONCE 64

struct vmio_dir {
    struct cache *cache;
    struct node *node;
    uint64_t position;
    int next, count;
    struct listed listed[LISTED_AT_ONCE];
};

/* A name in a directory of the tree. */
struct path_end {
    struct node *directory;
    char name[NAME_MAX + 1];
    bool ends_in_slash;
};

static int check_tree(const vmio_tree *tree)
{
    return check_given(tree, "the tree") ?: check_process(tree->cache);
}

static int explain(long result, const char *action, const char *path)
{
    return result < 0 ? fail_errno((int)result, "cannot %s %.300s", action, path) : (int)result;
}

static int find_node(vmio_tree *tree, const char *path, struct node **node)
{
    int error = check_tree(tree);

    if (!error)
        error = check_given(path, "the path");
    return error ?: explain(tree_resolve(tree, path, node), "find", path);
}

static int find_path_end(vmio_tree *tree, const char *path, struct path_end *path_end)
{
    int error = check_tree(tree) ?: check_given(path, "the path");
    if (error)
        return error;

    path_end->ends_in_slash = *path && path[strlen(path) - 1] == '/';
    return explain(tree_resolve_parent(tree, path, &path_end->directory, path_end->name),
                   "find the directory of", path);
}

/* What a trailing slash asks of a name that should exist. */
static int demand_directory(const struct path_end *path_end)
{
    struct node_attributes attrs;
    int error = tree_lookup(path_end->directory, path_end->name, &attrs, NULL);

    return error || S_ISDIR(attrs.st.st_mode) ? error : -ENOTDIR;
}

/* A trailing slash rules out making anything but a directory. */
static int check_new_name(const struct path_end *path_end)
{
    struct node_attributes attrs;

    if (!path_end->ends_in_slash)
        return 0;
    return tree_lookup(path_end->directory, path_end->name, &attrs, NULL) ?: -EEXIST;
}

/* Ends a call on a node that find_node or find_path_end gave. */
static int finish(struct node *node, long result, const char *action, const char *path)
{
    node_release(node);
    return explain(result, action, path);
}

int vmio_tree_open(vmio_cache *cache, const char *path, const char *options, vmio_tree **tree)
{
    struct options parsed;
    int error = check_cache(cache);

    if (!error)
        error = check_given(path, "the path");
    if (!error)
        error = check_given(tree, "the place for the tree");
    if (!error)
        error = options_parse(&parsed, options, SCOPE_TREE);
    return error ?: engine_open_tree(cache, path, &parsed, NULL, tree);
}

int vmio_tree_close(vmio_tree *tree)
{
    int error = check_tree(tree);

    if (!error)
        tree_close(tree);
    return error;
}

int vmio_open_in(vmio_tree *tree, const char *path, int flags, mode_t mode, vmio_file **file)
{
    struct path_end path_end;
    struct open_request request = {
        .path = path_end.name, .flags = flags, .mode = mode, .user = NO_USER};
    int error = check_given(file, "the place for the file") ?: find_path_end(tree, path, &path_end);
    if (error)
        return error;

    if (path_end.ends_in_slash && (flags & O_CREAT))
        error = -EISDIR;
    else if (path_end.ends_in_slash)
        error = demand_directory(&path_end) ?: -EISDIR;
    return finish(path_end.directory, error ?: tree_open_file(path_end.directory, request, file),
                  "open", path);
}

int vmio_stat(vmio_tree *tree, const char *path, struct stat *st)
{
    struct node_attributes attrs;
    struct node *node;
    int error = check_given(st, "the place for the attributes");
    if (!error)
        error = find_node(tree, path, &node);
    if (!error)
        error = finish(node, node_stat(node, &attrs), "stat", path);

    if (!error)
        *st = attrs.st;
    return error;
}

ssize_t vmio_readlink(vmio_tree *tree, const char *path, char *buf, size_t size)
{
    struct node *node;
    int error = check_buffer(buf, size, 0);

    if (!error)
        error = find_node(tree, path, &node);
    return error ?: finish(node, node_readlink(node, buf, size), "read the link", path);
}

ssize_t vmio_getxattr(vmio_tree *tree, const char *path, const char *name, void *buf, size_t size)
{
    struct node *node;
    int error = check_given(name, "the name");

    if (!error)
        error = check_buffer(buf, size, 0);
    if (!error)
        error = find_node(tree, path, &node);
    return error ?: finish(node, node_getxattr(node, name, buf, size), "get an attribute of", path);
}

/* ---- Listing ---- */

int vmio_opendir(vmio_tree *tree, const char *path, vmio_dir **dir)
{
    struct node *node;
    int error = check_given(dir, "the place for the directory") ?: find_node(tree, path, &node);
    if (error)
        return error;

    vmio_dir *opened = node->directory ? malloc(sizeof *opened) : NULL;
    if (!opened)
        return finish(node, node->directory ? -ENOMEM : -ENOTDIR, "list", path);
    opened->cache = tree->cache;
    opened->node = node;
    opened->position = LISTING_START;
    opened->next = opened->count = 0;
    *dir = opened;
    return 0;
}

static int check_dir(const vmio_dir *dir)
{
    return check_given(dir, "the directory") ?: check_process(dir->cache);
}

int vmio_closedir(vmio_dir *dir)
{
    int error = check_dir(dir);
    if (error)
        return error;

    node_release(dir->node);
    free(dir);
    return 0;
}

/* Returns -ENOENT if the name has gone since it was listed. */
static int attributes_of(vmio_dir *dir, const struct listed *listed, struct stat *st)
{
    struct node_attributes attrs;

    if (listed->has_attributes) {
        *st = listed->st;
        return 0;
    }
    int error = tree_lookup(dir->node, listed->name, &attrs, NULL);
    if (!error)
        *st = attrs.st;
    return error;
}

int vmio_readdir(vmio_dir *dir, const char **name, struct stat *st)
{
    int error = check_dir(dir) ?: check_given(name, "the place for the name");
    if (error)
        return error;

    do {
        if (dir->next == dir->count) {
            int count =
                tree_list(dir->node, dir->position, st != NULL, dir->listed, LISTED_AT_ONCE);
            if (count <= 0)
                return explain(count, "read", "the directory");
            dir->next = 0;
            dir->count = count;
        }
        const struct listed *listed = &dir->listed[dir->next++];
        dir->position = listed->position;
        *name = listed->name;
        error = st ? attributes_of(dir, listed, st) : 0;
    } while (error == -ENOENT);
    return error ? explain(error, "stat", *name) : 1;
}

/* ---- Changing names ---- */

int vmio_mkdir(vmio_tree *tree, const char *path, mode_t mode)
{
    struct path_end path_end;
    int error = find_path_end(tree, path, &path_end);

    return error
               ?: finish(path_end.directory,
                         tree_make(path_end.directory, path_end.name, S_IFDIR | (mode & ALLPERMS),
                                   0, NULL),
                         "make", path);
}

int vmio_symlink(vmio_tree *tree, const char *target, const char *path)
{
    struct path_end path_end;
    int error = check_given(target, "the target") ?: find_path_end(tree, path, &path_end);
    if (error)
        return error;

    error = check_new_name(&path_end);
    if (!error)
        error = tree_make(path_end.directory, path_end.name, S_IFLNK, 0, target);
    return finish(path_end.directory, error, "make", path);
}

static int remove_path(vmio_tree *tree, const char *path, bool is_directory)
{
    struct path_end path_end;
    int error = find_path_end(tree, path, &path_end);
    if (error)
        return error;

    error = path_end.ends_in_slash ? demand_directory(&path_end) : 0;
    return finish(path_end.directory,
                  error ?: tree_remove(path_end.directory, path_end.name, is_directory), "remove",
                  path);
}

int vmio_rmdir(vmio_tree *tree, const char *path)
{
    return remove_path(tree, path, true);
}

int vmio_unlink(vmio_tree *tree, const char *path)
{
    return remove_path(tree, path, false);
}

int vmio_link(vmio_tree *tree, const char *from, const char *to)
{
    struct node *node;
    struct path_end path_end;
    int error = find_node(tree, from, &node);
    if (error)
        return error;

    error = find_path_end(tree, to, &path_end);
    if (!error) {
        error = check_new_name(&path_end) ?: tree_link(node, path_end.directory, path_end.name);
        error = finish(path_end.directory, error, "make", to);
    }
    node_release(node);
    return error;
}

static int rename_ends(const struct path_end *from, const struct path_end *to, unsigned flags)
{
    int error = from->ends_in_slash || to->ends_in_slash ? demand_directory(from) : 0;

    return error ?: tree_rename(from->directory, from->name, to->directory, to->name, flags);
}

int vmio_rename(vmio_tree *tree, const char *from, const char *to, unsigned flags)
{
    struct path_end source;
    struct path_end target;
    int error = find_path_end(tree, from, &source);
    if (error)
        return error;

    error = find_path_end(tree, to, &target)
                ?: finish(target.directory, rename_ends(&source, &target, flags), "rename", from);
    node_release(source.directory);
    return error;
}
