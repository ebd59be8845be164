/*
 * Listings in the tier. Locks are as in tree.h.
 *
 * A stored listing is a copy of a directory's entries, with the time since which they are trusted.
 * It says nothing that RAM would no longer say: whatever invalidates an entry drops the listing. A
 * change of ours does that beforehand too, and waits until a crash cannot undo it.
 */
#pragma once

#include "meta/directory/directory.h"
#include "meta/stored/format.h"

/* Of a tree. */
struct stored_listings {
    struct tier *tier;                         /* (c) NULL unless the tier is this tree's alone */
    struct list due;                           /* directories that differ from their listings */
    uint64_t next_ns;                          /* when those are stored */
    uint64_t count;                            /* of listings, ever */
    unsigned name_changes;                     /* in progress */
    bool storing;                              /* a sleep lock */
    bool are_links_outdated, are_all_outdated; /* and none has been stored since */
};

/* ---- store.c ---- */

/* Whether new listings enter. Old ones are dropped in any case. */
bool tree_stores_listings(const struct vmio_tree *tree);

/* For a directory that has learnt something. */
void directory_plan_store(struct directory *directory);

void directory_store_before_eviction(struct directory *directory);

/* Returns NULL if it cannot have a listing now. */
struct tier_name *directory_tier_name(const struct directory *directory);

/* What tells one state of the salts from another. */
uint64_t directory_salts(const struct directory *directory, const struct tier_name *name);

/* ---- recall.c ---- */

/* Takes the listing back into a directory that has no entries, if it may be trusted. Sleeps. */
void directory_recall(struct directory *directory);

/* The root's header, and its own attributes. Returns false if the tier lacks them. Sleeps. */
bool tree_recall_root(struct vmio_tree *tree, struct stored_header *header,
                      struct stored_entry *self);

/* ---- changes.c ---- */

void directory_drop_listing(struct directory *directory);

/* Those at and below it. */
void directory_outdate_listings(struct directory *directory);

/* Whether another path may lead to it. */
bool directory_may_have_twin(const struct directory *directory);

/* Before a change of ours to a directory's entries, and to a file's attributes. These sleep. */
void directory_prepare_change(struct directory *directory);
void node_prepare_change(struct node *node);

/* The same for a file of which the source has just given the attributes. */
void tree_prepare_change(struct vmio_tree *tree, const struct node_attributes *attrs);

/* ---- source.c ---- */

/* Makes the root from the tier, if the options allow that. Returns false if not. Sleeps. */
bool tree_start_from_tier(struct vmio_tree *tree);

/* For one that was started so: opens the source, unless that has been done. Sleeps. */
int tree_attach(struct vmio_tree *tree);

struct stored_source tree_describe_source(const struct vmio_tree *tree);

/* Whether a listing is of this source, and not of another that was at its path. */
bool tree_has_source(const struct vmio_tree *tree, const struct stored_source *source);
