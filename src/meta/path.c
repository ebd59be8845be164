/* From a path to a node, one name at a time. */
#include <string.h>

#include "meta/tree.h"

static int step_up(struct node **node)
{
    struct node *parent = node_parent(*node, NULL);

    if (!parent)
        return *node == (*node)->tree->root ? -EXDEV : -ESTALE;
    node_release(*node);
    *node = parent;
    return 0;
}

/* Replaces the reference in *node. */
static int step(struct node **node, const char *name)
{
    struct node_attributes attrs;
    struct node *child;

    if (!(*node)->directory)
        return (*node)->type == S_IFLNK ? -ELOOP : -ENOTDIR;
    if (strcmp(name, ".") == 0)
        return 0;
    if (strcmp(name, "..") == 0)
        return step_up(node);
    int error = tree_lookup(*node, name, &attrs, &child);
    if (!error) {
        node_release(*node);
        *node = child;
    }
    return error;
}

int tree_resolve_parent(struct vmio_tree *tree, const char *path, struct node **parent,
                        char name[NAME_MAX + 1])
{
    int error = 0;

    *parent = tree->root;
    node_retain(*parent);
    memcpy(name, ".", sizeof ".");
    for (path += strspn(path, "/"); *path && !error; path += strspn(path, "/")) {
        size_t len = strcspn(path, "/");
        error = len > NAME_MAX ? -ENAMETOOLONG : step(parent, name);
        if (!error)
            *(char *)mempcpy(name, path, len) = '\0';
        path += len;
    }
    if (!error)
        error = step(parent, ".");
    if (!error && strcmp(name, "..") == 0) {
        error = step_up(parent);
        name[1] = '\0';
    }
    if (error)
        node_release(*parent);
    return error;
}

int tree_resolve(struct vmio_tree *tree, const char *path, struct node **node)
{
    char name[NAME_MAX + 1];
    int error = tree_resolve_parent(tree, path, node, name);
    if (error)
        return error;

    error = step(node, name);
    if (!error && *path && path[strlen(path) - 1] == '/')
        error = step(node, ".");
    if (error)
        node_release(*node);
    return error;
}
