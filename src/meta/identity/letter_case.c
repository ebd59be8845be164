/*
 * Sources that ignore letter case. There a listing does not show that a name is absent, and a name
 * that exists need not be listed. Few say that they do, so the others are tried once.
 */
#include <linux/fs.h>
#include <string.h>
#include <sys/ioctl.h>

#include "meta/tree.h"

bool directory_folds_case(const struct directory *directory)
{
    return directory->folds_case || node_volume(directory->node)->letter_case == CASE_IGNORED;
}

bool directory_minds_case(const struct directory *directory)
{
    return !directory_folds_case(directory) &&
           node_volume(directory->node)->letter_case != CASE_UNKNOWN;
}

void tree_note_letter_case(struct vmio_tree *tree, const struct volume *volume,
                           enum letter_case letter_case)
{
    if (volume->letter_case != CASE_UNKNOWN)
        return;
    if (letter_case == CASE_MATTERS)
        volume->device->traits.letter_case = CASE_MATTERS;
    for (unsigned i = 0; i < tree->volume_count; i++) {
        struct volume *other = tree->volume_table[i];
        if (other->device == volume->device && other->letter_case == CASE_UNKNOWN)
            other->letter_case = letter_case;
    }
}

/* Returns whether the name has a letter. */
static bool swap_case(const char *name, char swapped[NAME_MAX + 1])
{
    size_t len = strlen(name);

    for (size_t i = 0; i <= len; i++) {
        int small = name[i] | ('a' - 'A');
        swapped[i] = (char)(small >= 'a' && small <= 'z' ? name[i] ^ ('a' - 'A') : name[i]);
    }
    return memcmp(name, swapped, len) != 0;
}

void directory_probe_name(struct directory *directory, int dirfd, const char *name)
{
    struct vmio_tree *tree = directory->node->tree;
    struct volume *volume = node_volume(directory->node);
    char swapped[NAME_MAX + 1];
    struct file_status own;
    struct file_status other;

    if (volume->letter_case != CASE_UNKNOWN || !swap_case(name, swapped))
        return;
    int error = SOURCE_CALL(tree, status_at(dirfd, swapped, 0, &other));
    if ((error && error != -ENOENT) || SOURCE_CALL(tree, status_at(dirfd, name, 0, &own)))
        return;
    /* Two files with these names that look alike would only cost speed. */
    if (error)
        tree_note_letter_case(tree, volume, CASE_MATTERS);
    else if (stamp_of(&own.st) == stamp_of(&other.st))
        tree_note_letter_case(tree, volume, CASE_IGNORED);
}

void directory_probe_flags(struct directory *directory, int fd)
{
    struct cache *cache = directory->node->tree->cache;
    int flags = 0;

    if (node_volume(directory->node)->letter_case != CASE_BY_DIRECTORY)
        return;
    cache_unlock(cache);
    ioctl(fd, FS_IOC_GETFLAGS, &flags);
    cache_lock(cache);
    directory->folds_case = (flags & FS_CASEFOLD_FL) != 0;
}
