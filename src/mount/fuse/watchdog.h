/*
 * Requests that wait long, as on a stalled source. A thread in a backing call cannot be called
 * back, so when the caller is told to stop, it gets EINTR at once and the thread goes on alone. A
 * change that was abandoned so may still happen, and later requests on its inodes wait for that.
 */
#pragma once

#include "mount/fuse/fuse.h"

/* A request, on the stack of the thread that serves it. */
struct service {
    struct list link; /* empty unless it can be abandoned */
    const struct request *request;
    atomic_bool is_answered; /* by its thread or by the watchdog, whichever is first */
    bool is_abandoned, is_answered_offline;
    unsigned ticks;
    struct inode *inodes[2]; /* these have references once it is abandoned */
    struct open_file *files[2];
};

int watchdog_start(struct mount *mount);

/* Has the watchdog look after the workers too. */
void watchdog_wake(void);

/* Returns false if the request has been answered already. It must be ended either way. */
bool watchdog_begin(struct mount *mount, struct service *service, const struct request *request);
void watchdog_end(struct mount *mount, struct service *service);

/* Whether this thread may send the reply with this number. */
bool watchdog_claim_reply(uint64_t unique);

/* Answers this thread's request from memory, if that can be done. */
bool watchdog_answer_offline(struct mount *mount);
