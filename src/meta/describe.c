/* What a tree has cached, for a warm restart. */
#include <stdlib.h>
#include <string.h>

#include "meta/tree.h"

static void describe_node(struct node *node, const void *context)
{
    const struct tree_describer *describer = context;
    const struct directory *directory = node->directory;
    char path[PATH_MAX];
    struct entry_cursor cursor;
    size_t entries = 0;
    size_t with_attributes = 0;

    if (!directory || node_path_locked(node, path, sizeof path - NAME_MAX - 1))
        return;
    for (struct entry *entry = entries_seek(&directory->entries, LISTING_START, &cursor); entry;
         entry = entries_next(&cursor)) {
        entries++;
        with_attributes += (entry->flags & ENTRY_FETCHED) != 0;
    }
    if (directory->known_end)
        describer->directory(describer->context, path, 2 * with_attributes > entries);

    char *name = *path ? stpcpy(path + strlen(path), "/") : path;
    for (struct entry *entry = entries_seek(&directory->entries, LISTING_START, &cursor); entry;
         entry = entries_next(&cursor)) {
        struct node_attributes attrs;
        directory_read_entry(directory, entry, &attrs);
        if (!S_ISREG(attrs.st.st_mode) || entry->is_unlisted ||
            (entry->flags & (ENTRY_ABSENT | ENTRY_UNVERIFIED)))
            continue;
        *(char *)mempcpy(name, entry->name, entry->name_len) = '\0';
        struct stat record = directory_record_of(directory, entry->hash, &attrs);
        size_t count;
        uint64_t *pages = files_resident_pages(node->tree->meta->files, &record, &count);
        if (pages)
            describer->file(describer->context, path, pages, count);
        free(pages);
    }
}

void tree_describe(struct vmio_tree *tree, const struct tree_describer *describer)
{
    cache_lock(tree->cache);
    tree_for_each_node(tree, describe_node, describer);
    cache_unlock(tree->cache);
}
