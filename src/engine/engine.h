/*
 * The engine, as its front ends see it: this header, and the two that it includes. All its types
 * are opaque, and each call takes the locks that it needs. vmio.h is the public interface.
 */
#pragma once

#include "file/api.h"
#include "meta/api.h"

/* Checks options against each other and the machine, and says what the budget comes to. */
int engine_check_options(const struct options *options, uint64_t *budget_bytes);

int engine_create(const struct system *system, const struct options *options,
                  struct vmio_cache **result);

/* The same for the files of one source. warn hears once of each kind of trouble with the tier. */
int engine_create_for(const struct system *system, const struct options *options,
                      const char *source, void (*warn)(const char *text),
                      struct vmio_cache **result);

/* Gives up whatever is not written; vmio_destroy syncs first. */
void engine_free(struct vmio_cache *engine);

/* Whose tier lies in a directory. Returns false if there is none. */
bool engine_tier_source(const char *directory, char source[PATH_MAX]);

struct files *engine_files(struct vmio_cache *engine);

/* observer may be NULL. The coherence in options is replaced by the one that is used. */
int engine_open_tree(struct vmio_cache *engine, const char *path, struct options *options,
                     const struct tree_observer *observer, struct vmio_tree **tree);

uint64_t engine_get(struct vmio_cache *engine, enum name_id id);
int engine_get_text(struct vmio_cache *engine, enum name_id id, char *buf, size_t size);

struct setting {
    enum name_id id;
    const char *value;
};

/* Puts all of them in force, or none. */
int engine_set(struct vmio_cache *engine, const struct setting *settings, size_t count);

/* Takes bytes out of the budget, for pinned data elsewhere; a negative count gives them back. */
int engine_set_aside(struct vmio_cache *engine, int64_t bytes);

/* A counter, or MEMORY_BUDGET. These three take no lock. */
uint64_t engine_counter(const struct vmio_cache *engine, enum name_id id);
void engine_count(struct vmio_cache *engine, enum name_id id, uint64_t amount);
void engine_set_gauge(struct vmio_cache *engine, enum name_id id, uint64_t value);

/* Rises with each call to the source that this thread makes or starts. */
unsigned engine_source_calls_of_thread(void);

struct capacity {
    uint64_t budget_bytes;
    uint32_t frames, readahead_pages;
    uint64_t data_pages; /* the most that can be loaded before the first of it is evicted */
    uint64_t tier_pages;
    uint64_t free_pages; /* the most that can be loaded without an eviction */
};

struct capacity engine_capacity(struct vmio_cache *engine);
