/* Taking stored listings back. Each entry is true by itself, so a part of one is of use too. */
#include <stdlib.h>
#include <string.h>

#include "cache/budget.h"
#include "meta/tree.h"

#define UNKNOWN_AGE_NS (TTL_FOREVER_MS / 2 * NS_PER_MS)

struct reader {
    struct directory *directory;
    struct stored_header header;
    struct ticket ticket;
    uint64_t id;
    bool has_links;
};

static struct stored_page *new_block(void)
{
    return aligned_alloc(PAGE_BYTES, TIER_BLOCK_PAGES * PAGE_BYTES);
}

static uint64_t age_ns(const struct vmio_tree *tree, const struct stored_header *header)
{
    /* If the clock has been set back, this is huge. */
    return min_u64((uint64_t)tree_wall_ns(tree) - (uint64_t)header->trusted_since_ns,
                   UNKNOWN_AGE_NS);
}

static bool may_trust(const struct directory *directory, const struct stored_header *header)
{
    const struct node *node = directory->node;
    const struct vmio_tree *tree = node->tree;

    if (!tree_has_source(tree, &header->source) ||
        (!has_weak_numbers(node_volume(node)) && header->number != node->number))
        return false;
    if (tree_never_expires(tree))
        return true;
    /* Under "exclusive" it would be trusted from now on, but others had their turn meanwhile. */
    return node_is_watched(node) ? header->mount == tree->seed
                                 : age_ns(tree, header) < tree->ttl_ns;
}

static bool take_header(struct reader *reader, const struct stored_page *page)
{
    struct directory *directory = reader->directory;
    struct vmio_tree *tree = directory->node->tree;
    const struct stored_header *header = stored_header_of(page);
    if (!header || !may_trust(directory, header))
        return false;

    reader->header = *header;
    reader->id = page->id;
    directory->trusted_since_ns = (tree->cache->system->monotonic_ns() - age_ns(tree, header)) | 1;
    directory->folds_case |= header->folds_case != 0;
    tree_note_letter_case(tree, node_volume(directory->node), header->letter_case);
    return true;
}

static bool take_entry(struct reader *reader, const struct stored_entry *stored)
{
    struct directory *directory = reader->directory;
    struct vmio_tree *tree = directory->node->tree;
    struct heap *heap = &tree->cache->meta;
    const struct volume *volume = tree_stored_volume(tree, stored->block_size);
    char name[NAME_MAX + 1];

    *(char *)mempcpy(name, stored->name, stored->name_len) = '\0';
    struct entry_key key = tree_key(tree, name);
    if (!volume || directory->entries.bytes >= directory_max_bytes(tree))
        return false;
    struct entry *entry = entries_add(&directory->entries, heap, &key);
    if (entry && (stored->target_len || stored->xattrs_len))
        entry =
            entries_resize(&directory->entries, heap, &key, stored->target_len, stored->xattrs_len);
    if (!entry)
        return false;

    stored_unpack(stored, entry);
    entry->volume = volume->index & (MAX_VOLUMES - 1);
    entry->sampled_at = (uint32_t)reader->ticket.clock;
    if (entry->links > 1 && !S_ISDIR(entry->mode)) {
        reader->has_links = true;
        if (reader->header.links_salt != tier_links_salt(tree->stored.tier))
            entry->flags &= ENTRY_ABSENT | ENTRY_UNVERIFIED;
    }
    return true;
}

static bool take_page(struct reader *reader, const struct stored_page *page, bool is_first)
{
    size_t offset = is_first ? sizeof(struct stored_header) : 0;

    if (is_first ? !take_header(reader, page) : page->id != reader->id)
        return false;
    for (const struct stored_entry *stored; (stored = stored_next(page, &offset));)
        if (!take_entry(reader, stored))
            return false;
    return offset == page->used_bytes;
}

/* Returns whether it has taken all. An invalidation meanwhile ends the name, and so the reads. */
static bool take_pages(struct reader *reader, struct tier_name *name, struct stored_page *block)
{
    for (uint64_t first = 0, count; (count = tier_read_listing(name, first, (char *)block));
         first += count) {
        for (uint64_t i = 0; i < count; i++) {
            if (!take_page(reader, &block[i], first + i == 0))
                return false;
            if (block[i].is_last)
                return true;
        }
    }
    return false;
}

static void recall(struct directory *directory, struct tier_name *name)
{
    struct vmio_tree *tree = directory->node->tree;
    struct reader reader = {directory, .ticket = tree_ticket(tree)};
    struct stored_page *block = new_block();

    if (block && take_pages(&reader, name, block) && reader.header.is_complete) {
        directory->known_first = LISTING_START + 1;
        directory->known_end = END_HASH;
        directory->is_stale = false;
        entries_repack(&directory->entries, &tree->cache->meta);
    }
    /* Even if only a part has fitted, which must not replace the whole. */
    directory->news = 0;
    directory->has_stored_links = reader.has_links;
    directory->stored_salts = directory_salts(directory, name);
    free(block);
}

void directory_recall(struct directory *directory)
{
    struct vmio_tree *tree = directory->node->tree;

    while (directory->recalling)
        cache_sleep(tree->cache, &directory->recalling, WAIT_LOCK);
    if (directory->was_recalled)
        return;
    directory->was_recalled = true;
    /* A watch tells only of what happens from now on. */
    if (!tree_stores_listings(tree) || directory->entries.bytes || directory->known_end ||
        (tree->coherence == COHERENCE_WATCH && tree_is_attached(tree)))
        return;

    struct tier_name *name = directory_tier_name(directory);
    if (name && tier_next_missing(name, ALL_PAGES) > 0) {
        sleep_lock(tree->cache, &directory->recalling);
        recall(directory, name);
        sleep_unlock(tree->cache, &directory->recalling);
    }
    tier_name_put(name);
}

bool tree_recall_root(struct vmio_tree *tree, struct stored_header *header,
                      struct stored_entry *self)
{
    struct tier_name *name = tier_name_listing(tree->stored.tier, "");
    struct stored_page *block = name ? new_block() : NULL;
    const struct stored_entry *first = NULL;

    if (block && tier_read_listing(name, 0, (char *)block) && stored_header_of(block))
        first = stored_next(block, &(size_t){sizeof *header});
    bool is_found =
        first && first->name_len == 1 && *first->name == *SELF && (first->flags & ENTRY_ATTRS);
    if (is_found) {
        *header = *stored_header_of(block);
        *self = *first;
    }
    free(block);
    tier_name_put(name);
    return is_found;
}
