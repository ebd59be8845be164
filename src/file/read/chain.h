/*
 * The reads of a FUSE store that are under way. Those of one stream form a chain, in the order of
 * their making. Unless the store gains from depth, each begins when the one before it has ended.
 * Everything here needs the cache's lock.
 */
#pragma once

#include "file/read/depth.h"
#include "util/page_range.h"

/* A device's. All zeros at first. */
struct chains {
    struct chain_link *lasts; /* the last read of each chain */
    struct depth depth;
};

struct chain_link {
    const void *descriptor;
    struct page_range pages;
    void (*begin)(struct chain_link *); /* is called when its turn has come, if it had to wait */
    bool is_ahead;

    struct chain_link *before, *after;
    struct chain_link *next_last;
    bool continues; /* it joined a chain */
    bool is_waiting;
    uint32_t phase;
    uint64_t busy_since_ns;
};

/* Joins the chain of the link's stream, or starts one. */
void chain_join(struct chains *chains, struct chain_link *link, uint64_t now_ns);

/* Lets the next begin. */
void chain_leave(struct chains *chains, struct chain_link *link, uint64_t now_ns, bool has_failed);
