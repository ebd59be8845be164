/* What is known of one directory, how far it is trusted, and which directory is evicted next. */
#include <string.h>

#include "cache/budget.h"
#include "meta/tree.h"

/*
 * Directories are protected while there is room, and the rest pass through a short probation. So
 * a walk of a tree that is too large keeps a budget's worth, instead of pushing out its own start.
 */
#define PROTECTED_SIXTEENTHS 13
#define PROTECTED_IDLE_TURNOVERS 8

struct entry_key tree_key(const struct vmio_tree *tree, const char *name)
{
    size_t len = strlen(name);
    uint64_t hash = tree->seed;

    if (strcmp(name, SELF) == 0)
        return SELF_KEY;
    for (size_t done = 0; done < len; done += sizeof(uint64_t)) {
        uint64_t word = 0;
        memcpy(&word, name + done, min_u64(len - done, sizeof word));
        hash = mix64(hash ^ word) + tree->seed;
    }
    /* Positive as an off_t, even after one is added. */
    return (struct entry_key){max_u64(mix64(hash) >> 2, LISTING_START + 1), name, (uint8_t)len};
}

/* ---- Use and eviction ---- */

/* In pages loaded, of data and of entries. */
static uint32_t use_clock(const struct meta *meta)
{
    return load_relaxed(&meta->files->cache->policy.now) + (uint32_t)page_of(meta->loaded_bytes);
}

/* Brings the lists and the node's reference into line with the entries. May free the directory. */
static void account(struct directory *directory)
{
    struct meta *meta = directory->node->tree->meta;
    size_t before = directory->counted_bytes;
    size_t bytes = directory->entries.bytes;
    uint64_t room =
        budget_meta_max_frames(meta->files->cache) * PAGE_BYTES / 16 * PROTECTED_SIXTEENTHS;

    directory->counted_bytes = bytes;
    meta->loaded_bytes += excess(bytes, before);
    meta->protected_bytes -= directory->is_protected ? before : 0;
    directory->is_protected = bytes && (meta->protected_bytes + bytes <= room ||
                                        (directory->is_protected && bytes <= before));
    meta->protected_bytes += directory->is_protected ? bytes : 0;

    meta->kept_bytes -= directory->is_kept ? before : 0;
    directory->is_kept = directory->wants_keeping && meta->kept_bytes + bytes <= room / 2;
    meta->kept_bytes += directory->is_kept ? bytes : 0;

    directory->last_use = use_clock(meta);
    if (bytes && !directory->is_kept)
        list_move_back(directory->is_protected ? &meta->protected : &meta->probation,
                       &directory->use_link);
    else
        list_remove(&directory->use_link);
    if (bytes && !before)
        node_get(directory->node);
    if (before && !bytes)
        node_put(directory->node);
}

void directory_hold(struct directory *directory)
{
    node_get(directory->node);
    directory->users++;
}

void directory_leave(struct directory *directory)
{
    directory->users--;
    if (directory->node->is_deleted && directory->users == 0)
        directory_clear(directory);
    account(directory);
    node_put(directory->node);
}

void directory_enter(struct directory *directory)
{
    struct vmio_tree *tree = directory->node->tree;

    directory_hold(directory);
    if (tree->stored.tier)
        directory_recall(directory);
    if (node_is_watched(directory->node)) {
        if (!directory->trusted_since_ns)
            directory->trusted_since_ns = tree->cache->system->monotonic_ns();
        return;
    }
    uint64_t now_ns = tree->cache->system->monotonic_ns();
    if (directory->trusted_since_ns && now_ns - directory->trusted_since_ns < tree->ttl_ns &&
        !directory->node->is_deleted)
        return;
    directory_expire(directory);
    directory->trusted_since_ns = now_ns;
    /* Its name may lead to another directory by now. If that is proved, it keeps its own. */
    if (directory->node->is_bound && !directory_has_lost_name(directory))
        directory_close_descriptor(directory);
    if (tree->coherence == COHERENCE_WATCH)
        directory_watch(directory);
}

void node_keep(struct node *node, bool is_kept)
{
    cache_lock(node->tree->cache);
    node->directory->wants_keeping = is_kept;
    account(node->directory);
    cache_unlock(node->tree->cache);
}

uint64_t directory_valid_ns(const struct directory *directory)
{
    const struct vmio_tree *tree = directory->node->tree;

    if (node_is_watched(directory->node) || tree_never_expires(tree))
        return NEVER;
    return excess(directory->trusted_since_ns + tree->ttl_ns, tree->cache->system->monotonic_ns());
}

uint64_t directory_max_bytes(const struct vmio_tree *tree)
{
    return budget_meta_max_frames(tree->cache) * PAGE_BYTES / 4 * 3;
}

void directory_clear(struct directory *directory)
{
    if (directory->users) {
        directory_expire(directory);
        return;
    }
    entries_clear(&directory->entries, &directory->node->tree->cache->meta);
    directory->known_first = directory->known_end = 0;
    directory->is_stale = directory->was_recalled = false;
    list_remove(&directory->store_link);
    account(directory);
}

static struct directory *coldest(const struct meta *meta, const struct list *list,
                                 uint64_t idle_loads)
{
    list_for_each (struct directory, directory, list, use_link)
        if (directory->users == 0)
            return use_clock(meta) - directory->last_use >= idle_loads ? directory : NULL;
    return NULL;
}

static struct directory *choose_victim(const struct meta *meta, uint32_t idle_loads)
{
    if (idle_loads)
        return coldest(meta, &meta->probation, idle_loads)
                   ?: coldest(meta, &meta->protected, idle_loads);

    uint64_t frames = budget_meta_max_frames(meta->files->cache);
    struct directory *victim = coldest(meta, &meta->protected, PROTECTED_IDLE_TURNOVERS * frames);
    if (!victim)
        victim = coldest(meta, &meta->probation, frames / 16);
    if (!victim)
        victim = coldest(meta, &meta->protected, 0);
    return victim ?: coldest(meta, &meta->probation, 0);
}

bool meta_evict(struct meta *meta, uint32_t idle_loads)
{
    struct directory *victim = choose_victim(meta, idle_loads);

    if (victim) {
        cache_count(meta->files->cache, META_EVICTIONS, 1);
        directory_store_before_eviction(victim);
        directory_clear(victim);
    }
    return victim != NULL;
}

/* ---- Invalidation ---- */

void directory_expire(struct directory *directory)
{
    struct entry_cursor cursor;

    for (struct entry *entry = entries_seek(&directory->entries, 0, &cursor); entry;
         entry = entries_next(&cursor))
        entry->flags = entry->flags & (ENTRY_ABSENT | ENTRY_UNVERIFIED) ? ENTRY_UNVERIFIED : 0;
    directory->is_stale = directory->entries.bytes || directory->known_end;
    directory->expired_at = ++directory->node->tree->clock;
    directory_drop_listing(directory);
}

bool directory_covers(const struct directory *directory, uint64_t hash)
{
    return hash >= directory->known_first && hash < directory->known_end;
}

bool directory_knows(const struct directory *directory, uint64_t hash)
{
    return directory_covers(directory, hash) && !directory->is_stale && !directory->loading &&
           directory_minds_case(directory);
}

static size_t name_slot(const struct directory *directory, const struct entry_key *key)
{
    return mix64(key->hash + directory->node->link.key) % CHANGE_SLOTS;
}

static size_t inode_slot(const struct vmio_tree *tree, const struct volume *volume, uint64_t number)
{
    return mix64(tree_number_key(tree, volume, number)) % CHANGE_SLOTS;
}

void tree_invalidate_inode(struct vmio_tree *tree, const struct volume *volume, uint64_t number)
{
    tree->inode_changed_at[inode_slot(tree, volume, number)] = ++tree->clock;
}

void tree_invalidate_first_name(struct vmio_tree *tree, const struct volume *volume,
                                uint64_t number)
{
    size_t slot = inode_slot(tree, volume, number);

    tree->linked_at[slot] = tree->inode_changed_at[slot] = ++tree->clock;
}

static bool has_other_names(const struct directory *directory, const struct entry *entry)
{
    return (entry->links > 1 && !S_ISDIR(entry->mode)) || directory->node->tree->shows_twice ||
           directory_folds_case(directory);
}

void directory_invalidate(struct directory *directory, const char *name, enum invalidation what)
{
    struct vmio_tree *tree = directory->node->tree;
    struct entry_key key = tree_key(tree, name);
    struct entry *entry = entries_find(&directory->entries, &key);

    tree->name_changed_at[name_slot(directory, &key)] = ++tree->clock;
    directory_drop_listing(directory);
    if (directory_wants_refill(directory) && !tree->checks_opens)
        directory_plan_refill(directory);
    /* Which spelling has come or gone, only a new listing can say. */
    bool must_relist = what == INVALID_EXISTENCE && directory_folds_case(directory);
    directory->is_stale |= must_relist && directory->known_end;
    if (entry) {
        if (has_other_names(directory, entry))
            tree_invalidate_inode(tree, tree->volume_table[entry->volume], entry->inode);
        bool exists =
            what == INVALID_ATTRIBUTES && !(entry->flags & (ENTRY_ABSENT | ENTRY_UNVERIFIED));
        entry->flags = exists ? 0 : ENTRY_UNVERIFIED;
    } else if (what == INVALID_EXISTENCE && !must_relist && directory_covers(directory, key.hash)) {
        directory_hold(directory);
        directory->is_stale |= !entries_add(&directory->entries, &tree->cache->meta, &key);
        directory_leave(directory);
    }
}

/* ---- Answers ---- */

struct ticket tree_ticket(struct vmio_tree *tree)
{
    return (struct ticket){tree->clock, files_overlay_ticket(tree->meta->files)};
}

bool directory_accepts(const struct directory *directory, const struct entry_key *key,
                       struct ticket ticket)
{
    return directory->expired_at <= ticket.clock &&
           directory->node->tree->name_changed_at[name_slot(directory, key)] <= ticket.clock;
}

static void record_absence(struct directory *directory, const struct entry_key *key)
{
    struct heap *heap = &directory->node->tree->cache->meta;
    /* A listing that is being read might bring the name back, so there it needs an entry. */
    bool needs_entry = !directory_knows(directory, key->hash) &&
                       (directory->loading || !directory_folds_case(directory));
    struct entry *entry = needs_entry ? entries_add(&directory->entries, heap, key)
                                      : entries_find(&directory->entries, key);

    if (entry && needs_entry)
        entry->flags = ENTRY_ABSENT;
    else if (entry)
        entries_remove(&directory->entries, heap, entry);
}

/* Keeps a bound node's fingerprint up to date, for the day when its number changes. */
static enum overlay note_file(struct directory *directory, const struct entry_key *key,
                              struct node_attributes *attrs, struct ticket ticket)
{
    struct vmio_tree *tree = directory->node->tree;
    struct stat record = directory_record_of(directory, key->hash, attrs);
    enum overlay overlay = tree_overlay(tree, &record, &attrs->st, ticket.overlay);
    struct node *node = tree_bound_node(tree, name_key(directory->node, key->hash));

    if (node && node->number == attrs->st.st_ino && node_volume(node) == attrs->volume)
        node_confirm(node, attrs);
    return overlay;
}

enum overlay directory_record(struct directory *directory, const struct entry_key *key,
                              struct node_attributes *attrs, struct ticket ticket)
{
    struct vmio_tree *tree = directory->node->tree;
    enum overlay overlay = OVERLAY_NONE;

    if (attrs && S_ISREG(attrs->st.st_mode))
        overlay = note_file(directory, key, attrs, ticket);
    if (!directory_accepts(directory, key, ticket))
        return overlay;
    directory_plan_store(directory);
    if (!attrs) {
        record_absence(directory, key);
        return overlay;
    }
    bool is_unlisted = directory_folds_case(directory) && !entries_find(&directory->entries, key);
    struct entry *entry = entries_add(&directory->entries, &tree->cache->meta, key);
    if (!entry) {
        directory->is_stale |= directory_covers(directory, key->hash);
        return overlay;
    }
    bool is_whole = entry_pack(entry, &attrs->st) && overlay == OVERLAY_NONE;
    entry->birth_ns = attrs->birth_ns;
    entry->volume = attrs->volume->index & (MAX_VOLUMES - 1);
    entry->is_unlisted |= is_unlisted;
    entry->sampled_at = (uint32_t)ticket.clock;
    entry->flags = ENTRY_FETCHED | (is_whole ? ENTRY_ATTRS : 0);
    return overlay;
}

bool directory_read_entry(const struct directory *directory, const struct entry *entry,
                          struct node_attributes *attrs)
{
    struct vmio_tree *tree = directory->node->tree;
    const struct volume *volume = tree->volume_table[entry->volume];

    attrs->volume = volume;
    attrs->birth_ns = entry->birth_ns;
    attrs->st = (struct stat){.st_dev = volume->device->id, .st_blksize = volume->block_size};
    entry_unpack(entry, &attrs->st);
    if (!(entry->flags & ENTRY_ATTRS))
        return false;
    size_t slot = inode_slot(tree, volume, entry->inode);
    uint64_t changed_at =
        has_other_names(directory, entry) ? tree->inode_changed_at[slot] : tree->linked_at[slot];
    if ((uint32_t)tree->clock - entry->sampled_at > tree->clock - changed_at)
        return false;
    if (S_ISREG(attrs->st.st_mode)) {
        struct stat record = directory_record_of(directory, entry->hash, attrs);
        tree_overlay(tree, &record, &attrs->st, NO_TICKET);
    }
    return true;
}
