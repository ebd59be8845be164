/*
 * Requests that wait long, as on a stalled source. A thread in a backing call cannot be called
 * back, so when the caller is told to stop, it gets EINTR at once and the thread goes on alone. A
 * change that was abandoned so may still happen, and later requests on its inodes wait for that.
 */
#pragma once

#include "mount/fuse/fuse.h"

enum service_state {
    SERVICE_IDLE, /* or its request cannot be abandoned */
    SERVICE_BUSY,
    SERVICE_EXAMINED, /* by the watchdog, so it must not end */
    SERVICE_ABANDONED,
};

/* A thread, and the request that it serves. Only it may leave SERVICE_IDLE, or return there. */
struct service {
    struct list link;
    _Atomic enum service_state state;
    const struct request *request;
    atomic_bool is_answered; /* by its thread or by the watchdog, whichever is first */
    atomic_bool is_abandoned;
    bool is_answered_offline;
    unsigned ticks;
    struct inode *inodes[2]; /* these have references once it is abandoned */
    struct open_file *files[2];
};

int watchdog_start(struct mount *mount);

/* Has the watchdog look after the workers too. */
void watchdog_wake(void);

/* request is where the thread keeps each of its requests. */
void watchdog_add(struct service *service, const struct request *request);
void watchdog_remove(struct service *service);

/* Returns false if the request has been answered already. It must be ended either way. */
bool watchdog_begin(struct mount *mount, struct service *service);
void watchdog_end(struct mount *mount, struct service *service);

/* Whether this thread may send the reply with this number. */
bool watchdog_claim_reply(uint64_t unique);

/* Answers this thread's request from memory, if that can be done. */
bool watchdog_answer_offline(struct mount *mount);
