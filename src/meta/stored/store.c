/* Storing listings: soon after they have grown, before their eviction, and at a sync. */
#include <stdlib.h>
#include <string.h>

#include "cache/turn.h"
#include "meta/tree.h"

#define MIN_TTL_NS (10 * NS_PER_S) /* with less, a listing would expire before its use */
#define DELAY_NS (2 * NS_PER_S)
#define BYTES_PER_S (256 * KIB) /* on average, for directories that keep changing */
#define NEWS_ONE_IN 8           /* of its entries, to be worth a rewrite at an eviction */

bool tree_stores_listings(const struct vmio_tree *tree)
{
    if (!tree->stored.tier)
        return false;
    if (tree->coherence == COHERENCE_WATCH)
        return tree_stands_alone(tree);
    return tree->coherence == COHERENCE_EXCLUSIVE || tree->ttl_ns >= MIN_TTL_NS;
}

void directory_plan_store(struct directory *directory)
{
    struct vmio_tree *tree = directory->node->tree;
    struct stored_listings *stored = &tree->stored;

    directory->news++;
    directory->stored_salts = 0;
    if (!list_is_empty(&directory->store_link) || !tree_stores_listings(tree))
        return;
    if (list_is_empty(&stored->due)) {
        stored->next_ns = max_u64(stored->next_ns, tree->cache->system->monotonic_ns() + DELAY_NS);
        tree->observer.chores_due(tree->observer.context);
    }
    list_move_back(&stored->due, &directory->store_link);
}

static bool is_on_source(const struct vmio_tree *tree, const struct volume *volume)
{
    return volume->device == tree->source && !volume->is_foreign;
}

struct tier_name *directory_tier_name(const struct directory *directory)
{
    const struct node *node = directory->node;
    char path[PATH_MAX];

    if (!is_on_source(node->tree, node_volume(node)) || node_path_locked(node, path, sizeof path))
        return NULL;
    return tier_name_listing(node->tree->stored.tier, path);
}

uint64_t directory_salts(const struct directory *directory, const struct tier_name *name)
{
    const struct tier *tier = directory->node->tree->stored.tier;

    return (tier_name_version(name) + (directory->has_stored_links ? tier_links_salt(tier) : 0)) |
           1;
}

/* ---- One listing ---- */

struct writer {
    struct directory *directory;
    struct tier_name *name;
    bool may_wait;
    bool doubts_twins, has_left_out, has_links;
    uint64_t id;
    struct page_range pages; /* that are in the block */
    struct stored_page *block;
};

static bool has_own_changes(const struct vmio_tree *tree)
{
    return tree->stored.name_changes || !list_is_empty(&tree->changes);
}

static bool is_being_changed(const struct directory *directory)
{
    const struct vmio_tree *tree = directory->node->tree;

    list_for_each (struct own_change, change, &tree->changes, link)
        if ((change->node->directory ? change->node : change->node->parent) == directory->node)
            return true;
    return directory->name_changes || directory->loading || directory->recalling ||
           (directory_may_have_twin(directory) && has_own_changes(tree));
}

/* An empty root may be a mount point whose source is away. */
static bool is_worth_storing(const struct directory *directory)
{
    const struct vmio_tree *tree = directory->node->tree;
    struct entry_cursor cursor;

    if (!directory->entries.bytes || !directory->trusted_since_ns || !directory_valid_ns(directory))
        return false;
    if (directory->node != tree->root)
        return true;
    const struct entry *entry = entries_seek(&directory->entries, LISTING_START, &cursor);
    while (entry && (entry->flags & (ENTRY_ABSENT | ENTRY_UNVERIFIED)))
        entry = entries_next(&cursor);
    return entry != NULL;
}

static bool is_complete(const struct directory *directory)
{
    return directory->known_first <= LISTING_START + 1 && directory->known_end == END_HASH &&
           !directory->is_stale;
}

static struct stored_page *add_page(struct writer *writer)
{
    struct stored_page *page = &writer->block[writer->pages.end++ - writer->pages.first];

    *page = (struct stored_page){writer->id};
    return page;
}

static void add_header(struct writer *writer, struct stored_page *page)
{
    const struct directory *directory = writer->directory;
    struct vmio_tree *tree = directory->node->tree;
    uint64_t age_ns = tree->cache->system->monotonic_ns() - directory->trusted_since_ns;
    struct stored_header header = {
        .source = tree_describe_source(tree),
        .number = directory->node->number,
        .trusted_since_ns = (int64_t)((uint64_t)tree_wall_ns(tree) - age_ns),
        .mount = tree->seed,
        .links_salt = tier_links_salt(tree->stored.tier),
        .is_complete = is_complete(directory),
        .folds_case = directory->folds_case,
        .letter_case = (uint8_t)node_volume(directory->node)->letter_case,
    };

    memcpy(page->bytes, &header, sizeof header);
    page->used_bytes = sizeof header;
}

/* Returns false if the page is full. */
static bool add_entry(struct writer *writer, struct stored_page *page, const struct entry *entry)
{
    const struct directory *directory = writer->directory;
    bool has_links = entry->links > 1 && !S_ISDIR(entry->mode);
    unsigned flags = entry->flags;
    struct node_attributes attrs;

    if (!directory_read_entry(directory, entry, &attrs))
        flags &= ~(unsigned)ENTRY_ATTRS;
    if (!(flags & ENTRY_ABSENT) && !is_on_source(directory->node->tree, attrs.volume))
        flags = ENTRY_UNVERIFIED;
    if (writer->doubts_twins && entry->hash != SELF_HASH &&
        (has_links || directory_may_have_twin(directory))) {
        flags &= ~(unsigned)ENTRY_ATTRS;
        writer->has_left_out = true;
    }
    writer->has_links |= has_links;
    return stored_append(page, entry, flags, (uint32_t)attrs.volume->block_size);
}

/* Fills a block from a hash on. Returns the hash of the next block, or END_HASH. */
static uint64_t fill_block(struct writer *writer, uint64_t hash)
{
    struct stored_page *page = add_page(writer);
    struct entry_cursor cursor;

    if (hash == 0)
        add_header(writer, page);
    for (const struct entry *entry = entries_seek(&writer->directory->entries, hash, &cursor);
         entry; entry = entries_next(&cursor)) {
        while (!add_entry(writer, page, entry)) {
            if (writer->pages.end % TIER_BLOCK_PAGES == 0)
                return entry->hash;
            page = add_page(writer);
        }
    }
    page->is_last = true;
    return END_HASH;
}

/* While it waits, an invalidation ends the name, and a new listing ends this. */
static bool write_blocks(struct writer *writer)
{
    const struct directory *directory = writer->directory;
    uint32_t loads = directory->loads;
    bool was_stale = directory->is_stale;

    for (uint64_t hash = 0; hash != END_HASH; writer->pages.first = writer->pages.end) {
        if (directory->loads != loads || directory->is_stale != was_stale)
            return false;
        hash = fill_block(writer, hash);
        if (!tier_write_listing(writer->name, writer->pages, (const char *)writer->block,
                                writer->may_wait))
            return false;
    }
    return true;
}

/* Returns the bytes that it has written. */
static uint64_t store(struct directory *directory, struct tier_name *name, bool may_wait)
{
    struct vmio_tree *tree = directory->node->tree;
    bool has_written_twin =
        tree->has_written_twin[TWIN_BY_NAME] || tree->has_written_twin[TWIN_BY_LINK];
    struct writer writer = {
        directory,
        name,
        may_wait,
        .doubts_twins = has_own_changes(tree) ||
                        (has_written_twin && !list_is_empty(&tree->meta->files->all_writes)),
        .id = mix64(tree->seed + ++tree->stored.count),
        .block = is_worth_storing(directory) ? malloc(TIER_BLOCK_PAGES * PAGE_BYTES) : NULL,
    };
    if (!writer.block)
        return 0;

    uint32_t links_salt = tier_links_salt(tree->stored.tier);
    tree->stored.are_all_outdated = tree->stored.are_links_outdated = false;
    directory->news = 0;
    bool is_whole = write_blocks(&writer) && !writer.has_left_out && directory->news == 0 &&
                    links_salt == tier_links_salt(tree->stored.tier);
    directory->has_stored_links = writer.has_links;
    directory->stored_salts = is_whole ? directory_salts(directory, name) : 0;
    free(writer.block);
    return writer.pages.end * PAGE_BYTES;
}

static bool is_held(struct tier_name *name)
{
    return tier_next_missing(name, ALL_PAGES) > 0;
}

static bool is_up_to_date(const struct directory *directory, struct tier_name *name)
{
    return directory->stored_salts == directory_salts(directory, name) && is_held(name);
}

static bool is_worth_rewriting(const struct directory *directory)
{
    if (tree_stands_alone(directory->node->tree)) /* there may be no source to ask again */
        return directory->news > 0;
    return (uint64_t)directory->news * NEWS_ONE_IN * sizeof(struct entry) >=
           directory->entries.bytes;
}

void directory_store_before_eviction(struct directory *directory)
{
    const struct vmio_tree *tree = directory->node->tree;

    if (!tree_stores_listings(tree) || is_being_changed(directory))
        return;
    struct tier_name *name = directory_tier_name(directory);
    uint64_t most_pages = pages_for(directory->entries.bytes + directory->entries.bytes / 2);

    /* It cannot wait for room, and must not replace a listing by its start. */
    if (name && (!is_held(name) ||
                 (is_worth_rewriting(directory) && tier_has_room(tree->stored.tier, most_pages))))
        store(directory, name, false);
    tier_name_put(name);
}

/* ---- All that are due ---- */

static uint64_t store_if_changed(struct directory *directory)
{
    if (is_being_changed(directory)) {
        directory_plan_store(directory);
        return 0;
    }
    struct tier_name *name = directory_tier_name(directory);
    uint64_t bytes = 0;

    if (name && !is_up_to_date(directory, name)) {
        directory_hold(directory);
        bytes = store(directory, name, true);
        directory_leave(directory);
    }
    tier_name_put(name);
    return bytes;
}

static void store_due(struct vmio_tree *tree)
{
    struct stored_listings *stored = &tree->stored;
    struct directory *directory;
    struct list due;
    uint64_t bytes = 0;

    list_init(&due);
    while (!list_is_empty(&stored->due))
        list_move_back(&due, stored->due.next);
    for (struct turn turn = {tree->cache};
         (directory = list_first(&due, struct directory, store_link)); turn_step(&turn)) {
        list_remove(&directory->store_link);
        turn.steps += (unsigned)(directory->entries.bytes / sizeof(struct entry));
        bytes += store_if_changed(directory);
    }
    stored->next_ns =
        tree->cache->system->monotonic_ns() + max_u64(DELAY_NS, bytes / BYTES_PER_S * NS_PER_S);
}

bool tree_store_listings(struct vmio_tree *tree)
{
    struct stored_listings *stored = &tree->stored;

    cache_lock(tree->cache);
    sleep_lock(tree->cache, &stored->storing);
    if (!list_is_empty(&stored->due) && tree->cache->system->monotonic_ns() >= stored->next_ns)
        store_due(tree);
    sleep_unlock(tree->cache, &stored->storing);
    bool has_more = !list_is_empty(&stored->due);
    cache_unlock(tree->cache);
    return has_more;
}

/* A new salt, or the tier's eviction, tells no directory. */
static void store_node(struct node *node, const void *turn)
{
    if (node->directory && node->directory->entries.bytes)
        store_if_changed(node->directory);
    turn_step((struct turn *)turn);
}

void tree_flush_listings(struct vmio_tree *tree)
{
    cache_lock(tree->cache);
    if (tree_stores_listings(tree)) {
        sleep_lock(tree->cache, &tree->stored.storing);
        tree_for_each_node(tree, store_node, &(struct turn){tree->cache});
        sleep_unlock(tree->cache, &tree->stored.storing);
        tier_flush(tree->stored.tier);
    }
    cache_unlock(tree->cache);
}
