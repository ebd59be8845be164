#include "job/chunks.h"

#include <stdlib.h>

#include "run/channel.h"
#include "util/machine.h"

#define FIRST_BUCKETS 256
#define STALENESS_SAMPLES 32
#define PROBES_FOR_STRANGERS 4     /* for each miss, while idleness alone chooses the victims */
#define CREDIT_PER_HIT UINT64_C(2) /* since only some hits in mappings show */
#define WARY_PAGES_PER_RETURN 512
#define MAX_CAPACITY (UINT64_C(1) << 31) /* the policy's clock has 32 bits */
#define PAGE_OUT_ONE_IN 16               /* misses */

static uint16_t weight_of(unsigned pages)
{
    return (uint16_t)__builtin_popcount(pages);
}

/* ---- The index. A chunk belongs to an inode, whichever of its names came first. ---- */

static uint64_t key_for(const struct chunks *chunks, uint32_t file, uint64_t index)
{
    return mix64(chunks->catalog->files[file].inode_key + index);
}

static uint64_t key_of(void *context, uint32_t id)
{
    const struct chunks *chunks = context;

    return key_for(chunks, chunks->list[id].file, chunks->list[id].index);
}

static uint32_t *bucket_of(const struct chunks *chunks, uint64_t key)
{
    return &chunks->buckets[key & (chunks->bucket_count - 1)];
}

static uint32_t *link_to(const struct chunks *chunks, uint32_t file, uint64_t index)
{
    const struct job_file *files = chunks->catalog->files;
    uint32_t *link = bucket_of(chunks, key_for(chunks, file, index));

    while (*link && (chunks->list[*link].index != index ||
                     files[chunks->list[*link].file].inode_key != files[file].inode_key))
        link = &chunks->list[*link].hash_next;
    return link;
}

unsigned chunks_kept(const struct chunks *chunks, uint32_t file, uint64_t page)
{
    uint32_t id = *link_to(chunks, file, page / CHUNK_PAGES);

    return id ? chunks->list[id].pages : 0;
}

static void link_chunk(struct chunks *chunks, uint32_t id)
{
    uint32_t *bucket = bucket_of(chunks, key_of(chunks, id));

    chunks->list[id].hash_next = *bucket;
    *bucket = id;
}

/* If it cannot, the chains grow longer. */
static void grow_buckets(struct chunks *chunks)
{
    uint32_t count = 2 * chunks->bucket_count;
    uint32_t *buckets = count ? calloc(count, sizeof *buckets) : NULL;

    if (!buckets)
        return;
    free(chunks->buckets);
    chunks->buckets = buckets;
    chunks->bucket_count = count;
    for (uint32_t id = 1; id <= chunks->highest; id++)
        if (chunks->list[id].file)
            link_chunk(chunks, id);
}

static uint32_t take_id(struct chunks *chunks)
{
    uint32_t id = chunks->first_free;

    if (id) {
        chunks->first_free = chunks->list[id].hash_next;
        return id;
    }
    if (chunks->count / 2 >= chunks->bucket_count)
        grow_buckets(chunks);
    struct chunk *list =
        grow_array(chunks->list, &chunks->room, chunks->highest + UINT64_C(2), sizeof *list);
    if (!list)
        return POLICY_NONE;
    chunks->list = list;
    chunks->policy.user.nodes = (char *)list;
    return ++chunks->highest;
}

static uint32_t insert(struct chunks *chunks, uint32_t file, uint64_t index, unsigned pages,
                       enum policy_queue queue)
{
    uint32_t id = take_id(chunks);
    if (!id)
        return id;

    chunks->list[id] =
        (struct chunk){.file = file, .index = (uint32_t)index, .pages = (uint16_t)pages};
    link_chunk(chunks, id);
    chunks->count++;
    chunks->pages += weight_of(pages);
    chunks->files += chunks->catalog->files[file].chunks++ == 0;
    policy_insert_extent(&chunks->policy, id, weight_of(pages), queue);
    return id;
}

/* The policy has let go of it. */
static void release(struct chunks *chunks, uint32_t id)
{
    struct chunk *chunk = &chunks->list[id];

    *link_to(chunks, chunk->file, chunk->index) = chunk->hash_next;
    chunks->count--;
    chunks->pages -= weight_of(chunk->pages);
    chunks->files -= --chunks->catalog->files[chunk->file].chunks == 0;
    if (chunk->flags & CHUNK_ADOPTED)
        chunks->adopted--;
    else
        chunks->evicted_pages += weight_of(chunk->pages);
    chunks->observer.evicted(chunks->observer.context, chunk);
    *chunk = (struct chunk){.hash_next = chunks->first_free};
    chunks->first_free = id;
}

static void evict(struct chunks *chunks, uint32_t id)
{
    policy_remove(&chunks->policy, id);
    release(chunks, id);
}

static void make_room(struct chunks *chunks, uint32_t weight, enum policy_queue queue)
{
    while (chunks->pages + weight > chunks->capacity) {
        uint32_t id = policy_evict_extent(&chunks->policy, queue == POLICY_MAIN ? weight : 0,
                                          (uint32_t)chunks_room(chunks));
        if (!id)
            return;
        release(chunks, id);
    }
}

/* Returns by how many pages it grew. */
static unsigned widen(struct chunks *chunks, uint32_t id, unsigned pages)
{
    struct chunk *chunk = &chunks->list[id];
    unsigned growth = weight_of(pages & ~chunk->pages);

    chunk->pages |= (uint16_t)pages;
    chunks->pages += growth;
    chunks->pinned_pages += chunk->flags & CHUNK_PINNED ? growth : 0;
    if (growth)
        policy_reweigh(&chunks->policy, id, weight_of(chunk->pages));
    return growth;
}

/* ---- Hits in mappings, which show only once a page has been unmapped ---- */

static void probe(struct chunks *chunks, struct chunk *chunk)
{
    if ((chunk->flags & (USE_MAPPED | CHUNK_PROBED | CHUNK_PINNED)) != USE_MAPPED)
        return;
    chunk->flags |= CHUNK_PROBED;
    chunks->observer.probe(chunks->observer.context, chunk);
}

/*
 * The policy must know of a hit on its next victim. The others are probed in turn, one for each
 * miss, so a probe comes before each visit of the policy's hand and costs a fraction of the miss. A
 * private mapping's probe is a read from the device, so that is spent on the victim alone.
 */
static void probe_after_miss(struct chunks *chunks)
{
    struct chunk *victim = &chunks->list[chunks->policy.tail];

    chunks->misses_since_page_out++;
    if (!chunks->policy.tail)
        return;
    if (!(victim->flags & USE_PRIVATE)) {
        probe(chunks, victim);
    } else if (!(victim->flags & CHUNK_PROBED) &&
               chunks->misses_since_page_out >= PAGE_OUT_ONE_IN) {
        chunks->misses_since_page_out = 0;
        probe(chunks, victim);
    }
    for (int i = 0; i < (chunks->wariness ? 1 : PROBES_FOR_STRANGERS); i++) {
        chunks->next_probe = chunks->next_probe % chunks->highest + 1;
        struct chunk *next = &chunks->list[chunks->next_probe];
        if (!(next->flags & USE_PRIVATE) && next->node.queue == POLICY_MAIN)
            probe(chunks, next);
    }
}

/* ---- Uses ---- */

static unsigned pages_within(uint64_t index, struct page_range range)
{
    uint64_t first = excess(range.first, index * CHUNK_PAGES);
    uint64_t end = min_u64(range.end - index * CHUNK_PAGES, CHUNK_PAGES);

    return (1U << end) - (1U << first);
}

/*
 * The policy lets a page in only at its second miss, so it needs two passes over a new working set
 * where Linux needs one. So while no evicted page returns, new ones get in at once, as far as
 * earlier hits have earned it. A loop loses nothing by that: it keeps another part of itself.
 */
static bool admits_stranger(struct chunks *chunks, uint32_t weight)
{
    bool is_admitted = chunks->wariness == 0 && chunks->credit >= weight;

    chunks->wariness = excess(chunks->wariness, weight);
    chunks->credit -= is_admitted ? weight : 0;
    return is_admitted;
}

/* The one in main that has been idle for longest, among a sample. */
static uint32_t find_stale(const struct chunks *chunks)
{
    uint32_t now = chunks->policy.now;
    uint32_t stalest = chunks->policy.queues[POLICY_MAIN].front;

    for (uint64_t i = 0; stalest && i < STALENESS_SAMPLES; i++) {
        uint32_t id =
            1 + (uint32_t)(mix64((uint64_t)now * STALENESS_SAMPLES + i) % chunks->highest);
        const struct chunk *chunk = &chunks->list[id];
        if (chunk->file && chunk->node.queue == POLICY_MAIN && !chunk->node.parked &&
            now - chunk->node.last_use > now - chunks->list[stalest].node.last_use)
            stalest = id;
    }
    return stalest;
}

/* Adopted pages may lie ahead in this pass, until the job comes round without having used them. */
static bool displaces_stale(struct chunks *chunks, uint32_t weight, bool has_returned)
{
    if (has_returned ? chunks->adopted == 0 : !admits_stranger(chunks, weight))
        return false;
    uint32_t id = find_stale(chunks);
    if (!id || has_returned != ((chunks->list[id].flags & CHUNK_ADOPTED) != 0))
        return false;
    policy_condemn(&chunks->policy, id);
    return true;
}

/* Such a chunk only borrows the room that main has yet to fill. */
static uint32_t oldest_if_noreuse(const struct chunks *chunks)
{
    uint32_t id = chunks->policy.queues[POLICY_WINDOW].front;

    return id && (chunks->catalog->files[chunks->list[id].file].flags & FILE_NOREUSE) ? id
                                                                                      : POLICY_NONE;
}

static enum policy_queue judge_miss(struct chunks *chunks, uint32_t file, uint64_t index,
                                    unsigned pages)
{
    const struct job_file *files = chunks->catalog->files;
    uint16_t weight = weight_of(pages);
    uint32_t returns = chunks->policy.returns;
    enum policy_queue queue = policy_miss_extent(&chunks->policy, key_for(chunks, file, index),
                                                 weight, (uint32_t)chunks_room(chunks));
    bool has_returned = chunks->policy.returns != returns;

    if (has_returned)
        chunks->wariness = min_u64(chunks->wariness + WARY_PAGES_PER_RETURN, chunks->capacity / 16);
    if (files[file].flags & FILE_NOREUSE)
        return POLICY_WINDOW;
    if (queue == POLICY_MAIN || chunks_room(chunks) >= CHUNK_PAGES)
        return queue;
    if (oldest_if_noreuse(chunks) && policy_main_has_room(&chunks->policy, weight))
        return POLICY_MAIN;
    return displaces_stale(chunks, weight, has_returned) ? POLICY_MAIN : POLICY_WINDOW;
}

static void note_use(struct chunks *chunks, uint32_t id, unsigned flags)
{
    struct chunk *chunk = &chunks->list[id];

    chunks->adopted += (flags & CHUNK_ADOPTED ? 1U : 0) - (chunk->flags & CHUNK_ADOPTED ? 1U : 0);
    chunk->flags = (uint8_t)((chunk->flags & ~(unsigned)(CHUNK_PROBED | CHUNK_ADOPTED)) | flags);
    if (!(chunks->catalog->files[chunk->file].flags & FILE_NOREUSE))
        policy_touch(&chunks->policy, &chunk->node);
}

static unsigned use_chunk(struct chunks *chunks, uint32_t file, uint64_t index, unsigned pages,
                          unsigned flags)
{
    uint32_t id = *link_to(chunks, file, index);

    if (id) {
        unsigned growth = widen(chunks, id, pages);
        if (!growth && !(chunks->list[id].flags & CHUNK_ADOPTED))
            chunks->credit =
                min_u64(chunks->credit + CREDIT_PER_HIT * weight_of(pages), chunks->capacity);
        note_use(chunks, id, flags);
        make_room(chunks, 0, POLICY_WINDOW);
        return growth;
    }
    /* While everything fits, no hit in a mapping shows, so it is taken on trust. */
    if ((flags & USE_MAPPED) && !chunks->keeps_first && chunks->evicted_pages == 0)
        chunks->credit = min_u64(chunks->credit + CHUNK_PAGES, chunks->capacity);
    enum policy_queue queue = judge_miss(chunks, file, index, pages);
    make_room(chunks, weight_of(pages), queue);
    id = insert(chunks, file, index, pages, queue);
    if (id) {
        note_use(chunks, id, flags);
        probe_after_miss(chunks);
    }
    return weight_of(pages);
}

#define for_each_chunk(index, range)                                                               \
    for (uint64_t index = (range).first / CHUNK_PAGES; index * CHUNK_PAGES < (range).end; index++)

uint64_t chunks_use(struct chunks *chunks, uint32_t file, struct page_range range, unsigned flags)
{
    uint64_t missed = 0;

    for_each_chunk (index, range)
        missed += use_chunk(chunks, file, index, pages_within(index, range),
                            flags & (USE_MAPPED | USE_PRIVATE | USE_WRITABLE));
    return missed;
}

static uint32_t adopt_chunk(struct chunks *chunks, uint32_t file, uint64_t index, unsigned pages)
{
    uint32_t id = *link_to(chunks, file, index);

    if (id) {
        widen(chunks, id, pages);
        return id;
    }
    id = insert(chunks, file, index, pages, judge_miss(chunks, file, index, pages));
    if (!id)
        return id;
    note_use(chunks, id, CHUNK_ADOPTED);
    /* So that the other end of the queue has what the job itself has just used. */
    if (chunks->list[id].node.queue == POLICY_MAIN)
        policy_condemn(&chunks->policy, id);
    return id;
}

uint64_t chunks_adopt(struct chunks *chunks, uint32_t file, struct page_range range)
{
    for_each_chunk (index, range) {
        unsigned pages = pages_within(index, range);
        if (!(chunks->catalog->files[file].flags & FILE_NOREUSE))
            while (chunks_room(chunks) < CHUNK_PAGES && oldest_if_noreuse(chunks))
                evict(chunks, oldest_if_noreuse(chunks));
        if (weight_of(pages & ~chunks_kept(chunks, file, index * CHUNK_PAGES)) >
                chunks_room(chunks) ||
            !adopt_chunk(chunks, file, index, pages))
            return max_u64(index * CHUNK_PAGES, range.first);
    }
    return range.end;
}

static uint64_t most_pinned(const struct chunks *chunks)
{
    return chunks->capacity - chunks->capacity / 8;
}

uint64_t chunks_pin(struct chunks *chunks, uint32_t file, struct page_range range)
{
    for_each_chunk (index, range) {
        uint32_t id = chunks->pinned_pages + CHUNK_PAGES <= most_pinned(chunks)
                          ? adopt_chunk(chunks, file, index, pages_within(index, range))
                          : POLICY_NONE;
        if (!id)
            return max_u64(index * CHUNK_PAGES, range.first);
        struct chunk *chunk = &chunks->list[id];
        if (!(chunk->flags & CHUNK_PINNED))
            chunks->pinned_pages += weight_of(chunk->pages);
        note_use(chunks, id, CHUNK_PINNED);
        policy_remove(&chunks->policy, id);
        make_room(chunks, 0, POLICY_WINDOW);
    }
    return range.end;
}

static void unpin_beyond(struct chunks *chunks, uint64_t pages)
{
    for (uint32_t id = chunks->highest; id && chunks->pinned_pages > pages; id--) {
        struct chunk *chunk = &chunks->list[id];
        if (!(chunk->flags & CHUNK_PINNED))
            continue;
        chunk->flags &= ~CHUNK_PINNED & UINT8_MAX;
        chunks->pinned_pages -= weight_of(chunk->pages);
        policy_unpark(&chunks->policy, id);
    }
}

void chunks_unpin_all(struct chunks *chunks)
{
    unpin_beyond(chunks, 0);
}

void chunks_keep_first(struct chunks *chunks)
{
    chunks->credit = 0;
    chunks->keeps_first = true;
}

void chunks_evict_unused(struct chunks *chunks, uint64_t pages)
{
    uint64_t left = excess(chunks->pages, pages);

    for (uint32_t id = chunks->highest; id && chunks->pages > left; id--) {
        if (chunks->list[id].flags & CHUNK_ADOPTED)
            evict(chunks, id);
    }
}

/* A first pass keeps its beginning, so that the next job starts with hits and leaves the rest
 * alone. Returns false if the newest is not such a chunk. */
static bool evict_newest_used_once(struct chunks *chunks)
{
    uint32_t oldest = chunks->policy.queues[POLICY_MAIN].front;
    uint32_t id = oldest ? chunks->list[oldest].node.prev : POLICY_NONE;

    if (!id || chunks->list[id].node.hits > 0 || (chunks->list[id].flags & CHUNK_ADOPTED))
        return false;
    evict(chunks, id);
    return true;
}

void chunks_evict_used_once(struct chunks *chunks, uint64_t pages)
{
    uint64_t left = excess(chunks->pages, pages);

    while (chunks->pages > left && evict_newest_used_once(chunks))
        ;
}

/* ---- Size ---- */

void chunks_resize(struct chunks *chunks, uint64_t capacity)
{
    chunks->capacity = min_u64(capacity, MAX_CAPACITY);

    /* A page is reported at its first touch, and must last while the program works through it. */
    uint64_t window = clamp_u64(chunks->capacity / 40, page_of(2 * MIB), page_of(64 * MIB));
    uint64_t extents = chunks->pages ? chunks->capacity * chunks->count / chunks->pages : 0;
    uint64_t fewest = chunks->capacity / CHUNK_PAGES;
    extents = clamp_u64(extents, fewest, fewest + chunks->files);
    /* A new size makes the policy forget. */
    if (extents > UINT64_C(2) * chunks->ghost_extents || extents < chunks->ghost_extents / 2)
        chunks->ghost_extents = (uint32_t)extents;
    policy_resize_extents(&chunks->policy, (uint32_t)chunks->capacity,
                          (uint32_t)min_u64(window, chunks->capacity / 4), chunks->ghost_extents);
    unpin_beyond(chunks, most_pinned(chunks));
    while (chunks->pages > chunks->capacity && !policy_main_has_room(&chunks->policy, 0) &&
           evict_newest_used_once(chunks))
        ;
    make_room(chunks, 0, POLICY_WINDOW);
}

static bool claim(void *context, uint32_t id)
{
    return true;
}

int chunks_init(struct chunks *chunks, struct catalog *catalog,
                const struct chunk_observer *observer)
{
    struct policy_user user = {chunks, NULL, sizeof(struct chunk), key_of, claim};

    *chunks =
        (struct chunks){.catalog = catalog, .observer = *observer, .bucket_count = FIRST_BUCKETS};
    chunks->buckets = calloc(FIRST_BUCKETS, sizeof *chunks->buckets);
    if (!chunks->buckets)
        return -ENOMEM;
    return policy_init(&chunks->policy, &user,
                       (uint32_t)min_u64(page_of(machine_ram_bytes()), MAX_CAPACITY));
}
