/*
 * Read-ahead and cache-behind: logic alone, with no I/O and no lock.
 *
 * A hit must write nothing shared, so a stream hears only of two events: a miss, and a read of a
 * marked page. A plan's first page, and every step-th after it, is marked, which keeps a reader
 * calling back while it uses what was loaded for it. The window is twice what the stream has read
 * so far, once it begins the file or has gone on for a few calls: random reads pay nothing, and a
 * short run little. A source that takes long to answer gets a window that grows faster, in more
 * requests at a time.
 *
 * A scanner reads the head of each file and leaves. After one such file the window at a head grows
 * slowly, and after a few, beginning a file is no evidence any more, until some reader goes on
 * again.
 */
#pragma once

#include "cache/ranges.h"

#define MAX_REQUEST_PAGES 256
#define READAHEAD_STREAMS 8
#define HEAD_PAGES 128 /* what a scanner may read of a file, with the kernel's own read-ahead */

struct stream {
    uint64_t start;    /* where its evidence begins */
    uint64_t position; /* the page after its last event; 0 in an unused stream */
    uint64_t ahead;    /* the first page that has not been planned */
    uint32_t reads;    /* calls that left no gap, counted as far as that matters */
    uint32_t window;
    uint32_t last_event;
};

struct readahead {
    struct stream streams[READAHEAD_STREAMS];
    uint32_t events;
    uint64_t fetched_end; /* of the last read of the source, which the fetcher keeps here */
};

struct read_event {
    struct page_range pages; /* being read now */
    struct page_range call;  /* all that the caller asked for */
    bool missed;
    bool sequential; /* by advice */
    uint32_t window_max;
    uint64_t latency_ns; /* of the source, or 0 */
    uint64_t file_pages;
    uint32_t *lone_heads; /* counts the source's files in a row that were only begun; or NULL */
};

struct readahead_plan {
    struct page_range ahead; /* to load, in requests of step pages */
    uint32_t step;
    struct page_range passed; /* what the stream has used since its last event */
    bool is_stream;           /* there is evidence of one, whatever room it has */
    bool full_window;
};

struct readahead_plan readahead_plan(struct readahead *readahead, const struct read_event *event);

/* A source's latency after one more read. */
uint64_t readahead_latency_ns(uint64_t latency_ns, uint64_t read_ns);

/* Whether a stream gains from more than the usual share of the budget. */
bool readahead_is_distant(uint64_t latency_ns);
