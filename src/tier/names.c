/* Which file, and which version of it, an extent is of; and changes that put that in doubt. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tier/state.h"
#include "util/path.h"

/* Linux sets a file's times before it moves the data, and a write may take this long. */
#define LONG_WRITE_NS NS_PER_S
#define DELETED_SUFFIX " (deleted)"
#define MAX_NOTED_EXTENTS 8192 /* a turn of the lock */

/* Returns NULL if it is not in the source. */
static const char *within_source(const struct tier *tier, const char *path)
{
    if (*path != '/' || strlen(path) >= PATH_MAX - 1)
        return NULL;
    return path_within(path, tier->owner.source);
}

/* A living name may end so too. */
static bool may_be_deleted(const char *path)
{
    return strcmp(path + excess(strlen(path), strlen(DELETED_SUFFIX)), DELETED_SUFFIX) == 0;
}

/* ---- Extents ---- */

struct extent *name_extent_from(struct tier_name *name, uint64_t page)
{
    struct extents *extents = &name->tier->extents;
    struct extent *extent;

    while ((extent = extents_from(extents, name->key, page)) &&
           (extent->tag != (uint32_t)name->version || extent->kind != name->kind))
        extents_drop(extents, extent);
    record_soon(name->tier);
    return extent;
}

void tier_note_uses(struct tier_name *name, bool (*is_in_ram)(const void *file, uint64_t page),
                    const void *file)
{
    const struct policy *policy = &name->tier->extents.policy;
    struct extent *extent = name_extent_from(name, 0);

    for (unsigned i = 0; extent && i < MAX_NOTED_EXTENTS; i++) {
        if (extent->state == EXTENT_STORED && is_in_ram(file, extent_pages(extent).first)) {
            uint32_t last_use = load_relaxed(&extent->policy.last_use);
            policy_touch(policy, &extent->policy);
            if (load_relaxed(&extent->policy.last_use) == last_use)
                return; /* it was used only just now, and the rest with it */
        }
        extent = name_extent_from(name, extent_pages(extent).end);
    }
}

void tier_want(struct tier_name *name, struct page_range range, bool is_kept)
{
    name->is_wanted = true;
    name->is_kept |= is_kept;
    for (struct extent *extent; is_kept && (extent = name_extent_from(name, range.first)) &&
                                extent_pages(extent).first < range.end;
         range.first = extent_pages(extent).end)
        extents_keep(&name->tier->extents, extent);
}

void tier_keep_none(struct tier *tier)
{
    list_for_each (struct tier_name, name, &tier->names, link)
        name->is_kept = false;
    extents_keep_none(&tier->extents);
}

void tier_drop(struct tier_name *name)
{
    struct extents *extents = &name->tier->extents;
    uint64_t page = 0;

    for (struct extent *extent; (extent = extents_from(extents, name->key, page));) {
        page = extent_pages(extent).end;
        if (extent->tag == (uint32_t)name->version)
            extents_drop(extents, extent);
    }
    record_soon(name->tier);
}

/* ---- Names ---- */

static bool is_changing(const struct tier *tier, const char *path)
{
    list_for_each (struct tier_change, change, &tier->changes, link)
        if (path_within(path, change->path) || (change->is_directory && change->has_twins))
            return true;
    return false;
}

static bool is_twin_changing(const struct tier *tier, uint64_t likeness)
{
    list_for_each (struct tier_change, change, &tier->changes, link)
        if (likeness && change->likeness == likeness)
            return true;
    return false;
}

/* A time far in the future comes from another clock, and says nothing about a write. */
static uint64_t settled_ns(const struct tier *tier, struct timespec ctime)
{
    struct timespec now = tier->cache->system->wall_time();
    double age_ns = ((double)now.tv_sec - (double)ctime.tv_sec) * NS_PER_S +
                    (double)(now.tv_nsec - ctime.tv_nsec);

    if (age_ns >= LONG_WRITE_NS || age_ns <= -(double)LONG_WRITE_NS)
        return 0;
    return tier_now_ns(tier) + (uint64_t)(LONG_WRITE_NS - age_ns);
}

struct tier_name *name_new(struct tier *tier, enum tier_kind kind, const char *path,
                           uint64_t version)
{
    size_t path_bytes = strlen(path) + 1;
    struct tier_name *name = is_changing(tier, path) ? NULL : malloc(sizeof *name + path_bytes);
    if (!name)
        return NULL;

    *name = (struct tier_name){
        .tier = tier,
        .key = format_key(tier->prefix, path),
        .version = version,
        .kind = kind,
        .refs = 1,
    };
    memcpy(name->path, path, path_bytes);
    list_init(&name->link);
    list_move_back(&tier->names, &name->link);
    return name;
}

struct tier_name *tier_name_path(struct tier *tier, const char *path,
                                 const struct tier_version *version)
{
    if (is_twin_changing(tier, version->likeness))
        return NULL;
    struct tier_name *name =
        name_new(tier, TIER_FILE_DATA, path, format_version(tier->prefix, path, version));

    if (name) {
        name->stamp = version->stamp;
        name->file_pages = version->pages;
        name->ctime_ns =
            (uint64_t)version->ctime.tv_sec * NS_PER_S + (uint64_t)version->ctime.tv_nsec;
        name->settled_ns = settled_ns(tier, version->ctime);
    }
    return name;
}

struct tier_name *tier_name_descriptor(struct tier *tier, int fd,
                                       const struct tier_version *version)
{
    char whole[PATH_MAX];

    tier->cache->system->name(fd, whole, sizeof whole);
    const char *path = within_source(tier, whole);
    return path && !may_be_deleted(path) ? tier_name_path(tier, path, version) : NULL;
}

void tier_name_get(struct tier_name *name)
{
    name->refs++;
}

void tier_name_put(struct tier_name *name)
{
    if (!name || --name->refs)
        return;
    list_remove(&name->link);
    free(name);
}

bool tier_name_is_valid(const struct tier_name *name, uint64_t stamp)
{
    return !name->is_void && name->stamp == stamp;
}

bool tier_name_is_settled(const struct tier_name *name)
{
    return !name->settled_ns || tier_now_ns(name->tier) >= name->settled_ns;
}

bool tier_name_was_settled_at(const struct tier_name *name, uint64_t wall_ns)
{
    return wall_ns - name->ctime_ns + LONG_WRITE_NS >= 2 * LONG_WRITE_NS; /* on either side */
}

/* ---- Changes ---- */

static bool find_path(const struct tier *tier, struct tier_change *change)
{
    char whole[PATH_MAX];

    tier->cache->system->name(change->fd, whole, sizeof whole);
    const char *path = within_source(tier, whole);
    if (!path)
        return false;
    return (size_t)snprintf(change->path, sizeof change->path, "%s%s%s", path,
                            *path && change->name ? "/" : "",
                            change->name ?: "") < sizeof change->path;
}

void tier_forget_path(struct tier *tier, const char *path)
{
    uint64_t key = format_key(tier->prefix, path);

    list_for_each (struct tier_name, name, &tier->names, link)
        name->is_void |= path_within(name->path, path) != NULL;
    for (struct extent *extent; (extent = extents_from(&tier->extents, key, 0));)
        extents_drop(&tier->extents, extent);
    record_soon(tier);
}

/* Their extents cannot be found from here. A new salt makes them all another version. */
static void outdate_other_paths(struct tier *tier, const struct tier_change *change)
{
    size_t len = strlen(change->path);

    if (change->is_directory && change->has_twins)
        record_new_salt(tier, format_folded_salt(tier->prefix, change->path, len));
    else if (change->is_directory)
        record_new_salt(tier, format_data_salt(tier->prefix, change->path, len));
    else if (change->likeness)
        record_new_salt(tier, format_likeness_salt(change->likeness));
}

void tier_begin_change(struct tier *tier, struct tier_change *change)
{
    list_init(&change->link);
    if (!tier || !find_path(tier, change))
        return;
    list_move_back(&tier->changes, &change->link);
    tier_forget_path(tier, change->path);
    if (change->is_directory)
        tier_outdate_listings(tier, change->path);
    if (change->must_last)
        outdate_other_paths(tier, change);
    record_drops(tier, change->must_last ? ANY_KIND : 1U << TIER_LISTING);
}

void tier_end_change(struct tier_change *change)
{
    list_remove(&change->link);
}
