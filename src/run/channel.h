/*
 * The memory that the processes of a job share with its governor.
 *
 * The processes post events, which tell what they have used. The governor posts orders to unmap
 * pages, since the kernel drops no page that is mapped, and advice on read-ahead. Nobody waits for
 * anybody: a full ring loses messages, which costs a poorer decision and no more. The governor
 * checks whatever it reads here.
 */
#pragma once

#include <limits.h>
#include <semaphore.h>
#include <sys/statfs.h>
#include <sys/types.h>

#include "util/page_range.h"

/* The environment of a job. */
#define RUN_CHANNEL "VMIO_RUN_CHANNEL" /* "TOKEN MEMBER PATH" */
#define RUN_DATA "VMIO_RUN_DATA"       /* pairs of lines: a spelling, and its canonical path */
#define RUN_GLOBS "VMIO_RUN_GLOBS"     /* one a line */

/*
 * AddressSanitizer ends a program in which another library comes before its own. This goes into its
 * variable and into its defaults, since a job may replace either.
 */
#define RUN_ASAN_OPTIONS "verify_asan_link_order=0"

#define RUN_DEFAULT_MIN_BYTES (64 * MIB)
#define MAX_MEMBERS 256
#define ORDER_SLOTS 2048
#define ADVICE_SLOTS 2048

enum event_kind {
    EVENT_NAME,     /* key stands for the path that follows; offset is its inode_key, or 0 */
    EVENT_OBSTACLE, /* flags says why the file is not governed: key's, or that of the path */
    EVENT_USE,
    EVENT_UNMAPPED, /* too late for the drop that followed an order; it counts in pages */
};

enum use_flag {
    USE_MAPPED = 1,
    USE_PRIVATE = 2,  /* the mapping may hold private stores, so it can only be paged out */
    USE_WRITABLE = 4, /* the pages may be dirty */
    USE_EXACT = 8,    /* the kernel does not read ahead */
};

enum obstacle {
    OBSTACLE_NONE,
    OBSTACLE_OUTSIDE,
    OBSTACLE_IN_MEMORY,
    OBSTACLE_DIRECT,
    OBSTACLE_LOCKED,
    OBSTACLE_PRIVATE,
    OBSTACLE_UNREACHABLE,
    OBSTACLE_TOO_MANY,
    OBSTACLE_NO_SCANNER,
    OBSTACLE_COUNT,
};

struct event {
    uint8_t kind, member;
    uint16_t flags;
    uint32_t len; /* of the bytes used, or of the path */
    uint64_t key, offset;
};

#define EVENT_MAX_BYTES GIB

struct event_slot {
    _Atomic uint64_t stamp; /* its position plus one, once an event is whole */
    union {
        struct event event;
        char text[sizeof(struct event)];
    };
};

struct order {
    uint64_t inode_key;
    uint32_t first, end; /* pages */
};

enum advice {
    ADVICE_NORMAL,
    ADVICE_RANDOM,
    ADVICE_SEQUENTIAL,
};

/* One "vmio run", with its descendants. */
struct member {
    _Atomic pid_t program;
    _Atomic pid_t reporter; /* or the governor that has started it */
    _Atomic bool wants_stats;
    _Atomic bool is_quiet; /* nothing will be reported, so the program's exit need not wait */
    sem_t ending, reported;
    _Atomic uint64_t device_bytes, mappings, lost_events;
};

/* (c) constant; (g) the governor writes it; (p) the processes do */
struct channel {
    uint64_t token;                 /* (c) tells this channel from a later one at the same path */
    uint32_t slot_count;            /* (c) a power of two */
    _Atomic uint32_t scan_pause_ms; /* (g) */
    _Atomic uint64_t room_bytes;    /* (g) of the budget */
    _Atomic uint64_t scan_bytes;    /* (g) that a process may read before it must scan */
    _Atomic bool has_advice;        /* (g) */

    _Alignas(CACHE_LINE_BYTES) _Atomic uint64_t posted; /* (p) slots, ever */
    _Alignas(CACHE_LINE_BYTES) _Atomic uint64_t taken;  /* (g) */
    _Atomic uint64_t wake_at; /* (g) how many must be posted to wake the governor; (p) resets it */
    sem_t wake;

    _Alignas(CACHE_LINE_BYTES) _Atomic uint64_t ordered; /* (g) orders, ever */
    _Atomic uint64_t dropped; /* (g) orders whose pages it has begun to drop */
    struct order orders[ORDER_SLOTS];
    _Atomic uint64_t advice[ADVICE_SLOTS]; /* (g) a file's key, with the advice in its low bits */
    struct member members[MAX_MEMBERS];
    _Alignas(CACHE_LINE_BYTES) struct event_slot slots[];
};

static inline size_t channel_bytes(uint32_t slot_count)
{
    return sizeof(struct channel) + slot_count * sizeof(struct event_slot);
}

/* path follows the event, unless it is NULL. Returns false if the ring is full. */
bool channel_post(struct channel *channel, struct event event, const char *path);

/* The governor's place in the ring. */
struct channel_reader {
    struct channel *channel;
    uint32_t slot_count;
    uint64_t position;
    uint64_t stalled_ns, stalled_until; /* since when a slot below that position is unfinished */
};

/* Skips, after a while, what a process that was killed or stopped has left unfinished. */
bool channel_take(struct channel_reader *reader, uint64_t now_ns, struct event *event,
                  char path[PATH_MAX]);

void channel_advise(struct channel *channel, uint64_t key, enum advice advice);
enum advice channel_advice(struct channel *channel, uint64_t key);

/* Never less than FIRST_PATH_KEY, which leaves a few values for other meanings. */
#define FIRST_PATH_KEY 4
uint64_t path_key(const char *path, size_t len);

static inline uint64_t inode_key(dev_t device, ino_t inode)
{
    return mix64(mix64(device) + inode) | 1;
}

/* Whether the kernel can drop the pages of such a file system, and read them again. */
bool has_backing_store(const struct statfs *filesystem);
