/* The file systems and mounts that a source consists of. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "meta/tree.h"

static uint64_t key_of(const struct file_status *status)
{
    return mix64(mix64(mix64(status->st.st_dev) + status->mount_id) +
                 (uint64_t)status->st.st_blksize);
}

static struct volume *find(const struct vmio_tree *tree, const struct file_status *status)
{
    struct volume *volume = (struct volume *)treap_find(tree->volumes, key_of(status));

    return volume && volume->device->id == status->st.st_dev ? volume : NULL;
}

static void compare_with_earlier(struct vmio_tree *tree, struct volume *volume)
{
    for (unsigned i = 0; i < tree->volume_count; i++) {
        const struct volume *first = tree->volume_table[i];
        if (first->device != volume->device)
            continue;
        volume->is_mirror = volume->is_foreign && first->is_read_only != volume->is_read_only;
        tree->shows_twice |= volume->is_foreign && first->mount_id != volume->mount_id;
        volume->letter_case = first->letter_case;
        return;
    }
}

/* Also makes room for it in the table. */
static struct volume *new_volume(struct vmio_tree *tree)
{
    if (tree->volume_count == MAX_VOLUMES)
        return NULL;
    struct volume **table =
        reallocarray(tree->volume_table, tree->volume_count + 1, sizeof(struct volume *));
    if (!table)
        return NULL;
    tree->volume_table = table;
    return malloc(sizeof(struct volume));
}

struct volume *tree_stored_volume(struct vmio_tree *tree, blksize_t block_size)
{
    for (unsigned i = 0; i < tree->volume_count; i++)
        if (tree->volume_table[i]->is_stored && tree->volume_table[i]->block_size == block_size)
            return tree->volume_table[i];
    struct volume *volume = new_volume(tree);
    if (!volume)
        return NULL;

    *volume = tree->volume_count ? *tree->volume_table[0]
                                 : (struct volume){.device = tree->source,
                                                   .letter_case = tree->source->traits.letter_case};
    volume->mount_id = tree->root_mount_id;
    volume->block_size = block_size;
    volume->index = (uint16_t)tree->volume_count;
    volume->is_stored = true;
    return tree->volume_table[tree->volume_count++] = volume;
}

static int insert(struct vmio_tree *tree, const struct file_status *status, struct device *device,
                  const struct statvfs *fs)
{
    struct volume *volume = new_volume(tree);
    if (!volume)
        return tree->volume_count == MAX_VOLUMES ? -EOVERFLOW : -ENOMEM;

    *volume = (struct volume){
        .link.key = key_of(status),
        .device = device,
        .mount_id = status->mount_id,
        .block_size = status->st.st_blksize,
        .index = (uint16_t)tree->volume_count,
        .is_foreign = status->mount_id != tree->root_mount_id,
        .is_read_only = (fs->f_flag & ST_RDONLY) != 0,
        .letter_case = device->traits.letter_case,
    };
    volume_note_space(tree, volume, fs);
    compare_with_earlier(tree, volume);
    tree->has_foreign_volumes |= volume->is_foreign;
    struct treap *unmounted = treap_find(tree->volumes, volume->link.key);
    if (unmounted)
        treap_remove(&tree->volumes, unmounted);
    treap_insert(&tree->volumes, &volume->link);
    tree->volume_table[tree->volume_count++] = volume;
    return 0;
}

static int add(struct vmio_tree *tree, int fd, const struct file_status *status)
{
    struct statvfs fs;
    struct device *device;
    int error =
        BACKING_CALL(tree, fstatvfs(fd, &fs))
            ?: device_get(tree->meta->files, fd, status->st.st_dev, status->mount_id, &device);

    if (error || find(tree, status))
        return error;
    return insert(tree, status, device, &fs);
}

/* The name may have passed to another volume meanwhile, so the status is taken again. */
static int add_by_name(struct vmio_tree *tree, int dirfd, const char *name,
                       struct file_status *status)
{
    int fd = BACKING_CALL(tree, openat(dirfd, name, O_PATH | O_NOFOLLOW | O_CLOEXEC));
    if (fd < 0)
        return fd;

    int error = SOURCE_CALL(tree, status_at(fd, "", 0, status)) ?: add(tree, fd, status);
    close(fd);
    return error;
}

int tree_take_status(struct vmio_tree *tree, int dirfd, const char *name,
                     const struct file_status *status, struct node_attributes *attrs)
{
    struct file_status latest = *status;
    int error = 0;

    if (!find(tree, &latest))
        error = *name ? add_by_name(tree, dirfd, name, &latest) : add(tree, dirfd, &latest);
    attrs->st = latest.st;
    attrs->birth_ns = latest.birth_ns;
    attrs->volume = find(tree, &latest);
    return error || attrs->volume ? error : -ESTALE;
}

int tree_ask(struct vmio_tree *tree, int dirfd, const char *name, struct node_attributes *attrs)
{
    struct file_status status;

    return SOURCE_CALL(tree, status_at(dirfd, name, 0, &status))
               ?: tree_take_status(tree, dirfd, name, &status, attrs);
}

void tree_free_volumes(struct vmio_tree *tree)
{
    for (unsigned i = 0; i < tree->volume_count; i++)
        free(tree->volume_table[i]);
    free(tree->volume_table);
}

bool tree_is_mount_point(const struct vmio_tree *tree)
{
    return tree->is_mount_point;
}

bool node_is_mirror(const struct node *node)
{
    return node->type == S_IFREG && node_volume(node)->is_mirror;
}

bool tree_release_idle(struct vmio_tree *tree)
{
    bool has_more = false;

    cache_lock(tree->cache);
    for (struct list *link = tree->descriptors.next; link != &tree->descriptors;) {
        struct directory *directory = CONTAINER_OF(link, struct directory, descriptor_link);
        link = link->next;
        if (!node_volume(directory->node)->is_foreign)
            continue;
        if (directory->is_descriptor_idle)
            directory_close_descriptor(directory);
        else
            has_more = directory->is_descriptor_idle = true;
    }
    if (tree->has_foreign_volumes)
        files_write_closed(tree->meta->files, tree->source);
    cache_unlock(tree->cache);
    return has_more;
}
