/* Link targets and extended attributes. They are kept in the entry, when they are small. */
#include <fcntl.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "meta/tree.h"

/* Extended attributes are packed as: a name, its NUL, the value's length, the value. */
struct extras {
    unsigned flags;
    uint16_t target_len, xattrs_len;
    char bytes[ENTRY_MAX_EXTRA_BYTES];
};

int no_xattrs_error(int fd, bool is_fuse)
{
    char path[FD_PATH_BYTES];
    long result = is_fuse ? errno_result(listxattr(fd_path(fd, path), NULL, 0)) : 0;

    /* rclone says "not supported" for directories, and EIO for files. */
    return result == -EOPNOTSUPP ? -EIO : -EOPNOTSUPP;
}

unsigned tree_flags_for_xattrs(const struct vmio_tree *tree, long result)
{
    if (result == tree->no_xattrs_error || result == -EOPNOTSUPP)
        return ENTRY_XATTRS | ENTRY_NO_XATTRS;
    return result == 0 ? ENTRY_XATTRS : 0;
}

/* Returns the flags for what was read. */
static unsigned pack_xattrs(struct vmio_tree *tree, int fd, struct extras *extras)
{
    char path[FD_PATH_BYTES];
    char list[ENTRY_MAX_EXTRA_BYTES];
    char *start = extras->bytes + extras->target_len;
    char *end = extras->bytes + sizeof extras->bytes;
    char *at = start;
    int list_len = BACKING_CALL(tree, listxattr(fd_path(fd, path), list, sizeof list));

    for (const char *name = list; name < list + list_len; name += strlen(name) + 1) {
        if (strlen(name) + 1 + sizeof(uint16_t) >= (size_t)(end - at))
            return 0;
        char *value = stpcpy(at, name) + 1 + sizeof(uint16_t);
        int len = BACKING_CALL(tree, getxattr(path, name, value, (size_t)(end - value)));
        if (len < 0)
            return 0;
        memcpy(value - sizeof(uint16_t), &(uint16_t){(uint16_t)len}, sizeof(uint16_t));
        at = value + len;
    }
    extras->xattrs_len = (uint16_t)(at - start);
    return list_len > 0 ? ENTRY_XATTRS : tree_flags_for_xattrs(tree, list_len);
}

/* Returns the flags for what was read. */
static unsigned read_extras(struct node *node, struct extras *extras)
{
    struct backing *descriptor;
    unsigned flags = 0;

    extras->target_len = extras->xattrs_len = 0;
    if (node_descriptor(node, &descriptor))
        return 0;
    if (node->type == S_IFLNK) {
        int len = BACKING_CALL(node->tree,
                               readlinkat(descriptor->fd, "", extras->bytes, sizeof extras->bytes));
        if (len > 0 && (size_t)len < sizeof extras->bytes) {
            extras->target_len = (uint16_t)len;
            flags |= ENTRY_TARGET;
        }
    }
    flags |= pack_xattrs(node->tree, descriptor->fd, extras);
    backing_put_and_wait(node->tree->cache, descriptor);
    return flags;
}

/* Extras are only as good as the attributes beside them. */
static struct entry *sound_entry(struct directory *container, const struct entry_key *key,
                                 const struct node *node)
{
    struct entry *entry = entries_find(&container->entries, key);
    struct node_attributes attrs;

    return entry && directory_read_entry(container, entry, &attrs) &&
                   directory_id_of(container, key->hash, &attrs) == node->link.key
               ? entry
               : NULL;
}

static bool load_extras(struct directory *container, const struct entry_key *key, struct node *node,
                        enum entry_flag wanted, struct extras *extras)
{
    struct entry *entry = entries_find(&container->entries, key);
    struct node_attributes attrs;

    /* The attributes of a file that is being written are not kept, so neither would these be. */
    if (node->kept_open && entry && (entry->flags & (ENTRY_FETCHED | ENTRY_ATTRS)) == ENTRY_FETCHED)
        return false;
    directory_stat(container, key, &attrs);
    entry = sound_entry(container, key, node);
    if (!entry)
        return false;
    if (entry->flags & (ENTRY_TARGET | ENTRY_XATTRS)) {
        extras->flags = entry->flags;
        extras->target_len = entry->target_len;
        extras->xattrs_len = entry->xattrs_len;
        memcpy(extras->bytes, entry->name + entry->name_len,
               (size_t)entry->target_len + entry->xattrs_len);
        return (entry->flags & wanted) != 0;
    }

    struct ticket ticket = tree_ticket(node->tree);
    uint32_t sampled_at = entry->sampled_at;
    extras->flags = read_extras(node, extras);
    entry = sound_entry(container, key, node);
    if (entry && entry->sampled_at == sampled_at && directory_accepts(container, key, ticket) &&
        (entry = entries_resize(&container->entries, &node->tree->cache->meta, key,
                                extras->target_len, extras->xattrs_len))) {
        memcpy(entry->name + entry->name_len, extras->bytes,
               (size_t)extras->target_len + extras->xattrs_len);
        entry->flags |= (uint8_t)extras->flags;
        directory_plan_store(container);
    }
    return (extras->flags & wanted) != 0;
}

/* Returns false if the source must be asked. */
static bool get_extras(struct node *node, enum entry_flag wanted, struct extras *extras)
{
    char name[NAME_MAX + 1];
    bool found = false;

    cache_lock(node->tree->cache);
    if (wanted == ENTRY_XATTRS && !node->directory && tree_is_remote(node->tree))
        node->tree->last_xattr_ns = node->tree->cache->system->monotonic_ns();
    struct directory *container = node_container(node, name);
    if (container) {
        struct entry_key key = tree_key(node->tree, name);
        directory_enter(container);
        found = load_extras(container, &key, node, wanted, extras);
        directory_leave(container);
    }
    cache_unlock(node->tree->cache);
    return found;
}

enum question {
    ASK_TARGET,
    ASK_VALUE,
    ASK_NAMES,
};

static ssize_t ask_source(struct node *node, enum question question, const char *name, void *buf,
                          size_t size)
{
    struct vmio_tree *tree = node->tree;
    char path[FD_PATH_BYTES];
    struct backing *descriptor;

    cache_lock(tree->cache);
    int result = node_descriptor(node, &descriptor);
    if (result == 0) {
        fd_path(descriptor->fd, path);
        if (question == ASK_TARGET)
            result = BACKING_CALL(tree, readlinkat(descriptor->fd, "", buf, size));
        else if (question == ASK_VALUE)
            result = BACKING_CALL(tree, getxattr(path, name, buf, size));
        else
            result = BACKING_CALL(tree, listxattr(path, buf, size));
        backing_put_and_wait(tree->cache, descriptor);
    }
    cache_unlock(tree->cache);
    return question != ASK_TARGET && result == tree->no_xattrs_error ? -EOPNOTSUPP : result;
}

ssize_t node_readlink(struct node *node, char *buf, size_t size)
{
    struct extras extras;

    if (node->type != S_IFLNK || size == 0)
        return -EINVAL;
    if (!get_extras(node, ENTRY_TARGET, &extras))
        return ask_source(node, ASK_TARGET, NULL, buf, size);
    size = min_u64(size, extras.target_len);
    memcpy(buf, extras.bytes, size);
    return (ssize_t)size;
}

struct xattr {
    const char *name, *value;
    uint16_t len;
};

/* Starts from a zeroed xattr. */
static bool next_xattr(const struct extras *extras, struct xattr *xattr)
{
    const char *start = extras->bytes + extras->target_len;

    xattr->name = xattr->name ? xattr->value + xattr->len : start;
    if (xattr->name == start + extras->xattrs_len)
        return false;
    xattr->value = xattr->name + strlen(xattr->name) + 1 + sizeof xattr->len;
    memcpy(&xattr->len, xattr->value - sizeof xattr->len, sizeof xattr->len);
    return true;
}

/* For other names, the source decides between "no such attribute" and "not supported". */
static bool is_listed_if_present(const char *name)
{
    static const char *const prefixes[] = {"user.", "security.", "trusted.", "system.posix_acl_"};

    for (size_t i = 0; i < COUNT_OF(prefixes); i++)
        if (strncmp(name, prefixes[i], strlen(prefixes[i])) == 0)
            return name[strlen(prefixes[i])] != '\0';
    return false;
}

ssize_t node_getxattr(struct node *node, const char *name, void *buf, size_t size)
{
    struct extras extras;

    if (!is_listed_if_present(name) || !get_extras(node, ENTRY_XATTRS, &extras))
        return ask_source(node, ASK_VALUE, name, buf, size);
    /* A local file system that lists none may still say "no such attribute", as squashfs does. */
    if (extras.flags & ENTRY_NO_XATTRS)
        return tree_is_remote(node->tree) ? -EOPNOTSUPP
                                          : ask_source(node, ASK_VALUE, name, buf, size);
    for (struct xattr xattr = {0}; next_xattr(&extras, &xattr);) {
        if (strcmp(xattr.name, name) != 0)
            continue;
        if (size && size < xattr.len)
            return -ERANGE;
        if (size)
            memcpy(buf, xattr.value, xattr.len);
        return xattr.len;
    }
    cache_lock(node->tree->cache);
    bool lacks_xattrs = node_volume(node)->device->traits.lacks_xattrs;
    cache_unlock(node->tree->cache);
    return lacks_xattrs ? -EOPNOTSUPP : -ENODATA;
}

ssize_t node_listxattr(struct node *node, char *buf, size_t size)
{
    struct extras extras;
    size_t total = 0;

    if (!get_extras(node, ENTRY_XATTRS, &extras))
        return ask_source(node, ASK_NAMES, NULL, buf, size);
    if (extras.flags & ENTRY_NO_XATTRS)
        return -EOPNOTSUPP;
    for (struct xattr xattr = {0}; next_xattr(&extras, &xattr);) {
        size_t len = strlen(xattr.name) + 1;
        if (size && total + len > size)
            return -ERANGE;
        if (size)
            memcpy(buf + total, xattr.name, len);
        total += len;
    }
    return (ssize_t)total;
}
