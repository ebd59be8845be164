/* What can be said of the files in use, without a word to a source that does not answer. */
#include <fcntl.h>
#include <string.h>

#include "file/write/state.h"
#include "meta/tree.h"

bool node_is_being_written(const struct node *node)
{
    cache_lock(node->tree->cache);
    struct stat record = node_record(node);
    const struct file *file = file_find(node->tree->meta->files, &record);
    bool is_written = file && file->writes;
    cache_unlock(node->tree->cache);
    return is_written;
}

static bool leads_to_unwritten(const struct node *node)
{
    list_for_each (struct writes, writes, &node->tree->meta->files->all_writes, all_link)
        if ((writes->unwritten_pages || writes_error(writes)) &&
            node_lies_within(writes->file->owner, node))
            return true;
    return false;
}

bool node_leads_to_unwritten(const struct node *node)
{
    cache_lock(node->tree->cache);
    bool leads = leads_to_unwritten(node);
    cache_unlock(node->tree->cache);
    return leads;
}

struct node *node_find_unwritten(struct node *directory, const char *path)
{
    struct vmio_tree *tree = directory->tree;
    char name[NAME_MAX + 1];

    cache_lock(tree->cache);
    struct node *node = directory;
    for (path += strspn(path, "/"); *path && node; path += strspn(path, "/")) {
        size_t len = strcspn(path, "/");
        *(char *)mempcpy(name, path, min_u64(len, NAME_MAX)) = '\0';
        node = len <= NAME_MAX ? node_bound_to(node, name) : NULL;
        path += len;
    }
    if (node && leads_to_unwritten(node))
        node_get(node);
    else
        node = NULL;
    cache_unlock(tree->cache);
    return node;
}

int node_stat_cached(struct node *node, struct node_attributes *attrs)
{
    struct vmio_tree *tree = node->tree;
    struct file_status status;

    cache_lock(tree->cache);
    struct stat record = node_record(node);
    struct backing *descriptor = node->kept_open;
    if (!descriptor && node->directory)
        descriptor = node->directory->descriptor;
    else if (!descriptor)
        descriptor = files_backing(tree->meta->files, &record);
    int error = descriptor ? status_at(descriptor->fd, "", AT_STATX_DONT_SYNC, &status) : -ESTALE;
    if (!error) {
        const struct file *file = file_find(tree->meta->files, &record);
        *attrs = (struct node_attributes){status.st, status.birth_ns, node_volume(node)};
        tree_overlay(tree, &record, &attrs->st, NO_TICKET);
        if (file)
            attrs->st.st_size = (off_t)file_size(file);
    }
    cache_unlock(tree->cache);
    return error;
}

int node_open_cached(struct node *node, struct vmio_file **handle)
{
    struct files *files = node->tree->meta->files;

    cache_lock(files->cache);
    struct stat record = node_record(node);
    int error = handle_open_cached(files, &record, files_backing(files, &record), handle);
    cache_unlock(files->cache);
    return error;
}
