/* One read or write of a backing file, carried through short counts to its end. */
#pragma once

#include "io/pool.h"

enum transfer_mode {
    TRANSFER_DIRECT,
    TRANSFER_BUFFERED, /* the descriptor has no direct I/O */
    TRANSFER_UNALIGNED /* a direct descriptor, switched to buffered for this one write */
};

struct transfer {
    struct job job;
    const struct system *system;
    void (*done)(struct transfer *); /* for queue_transfer; runs on one of the queue's threads */

    int fd;
    bool is_write;
    enum transfer_mode mode;
    uint32_t alignment;
    uid_t user; /* whose quota pays for a write, or NO_USER */

    /* What is still to be moved. A read may ask for more than it needs, to stay aligned. */
    struct iovec *iov;
    int iov_count;
    off_t offset;
    size_t needed_bytes;
    const off_t *offsets; /* if given, each iovec has its own, in ascending order; not direct */

    /* So many pages before offset are read first, all into the one page at sink. Not for a ring. */
    uint32_t lead_pages;
    char *sink;

    off_t reached;       /* the end of the last byte that was moved, or 0 */
    bool refuses_direct; /* the descriptor was switched to buffered I/O for good */
    int error;           /* -ENODATA if a read met the end of the file too early */
    bool is_lost; /* the kernel accepted the bytes that were moved, and then failed to write them */
};

/* Adds memory to the transfer. iov must have room. */
void transfer_append(struct transfer *transfer, void *bytes, size_t len);

/* Accounts for what one system call returned. Returns whether the transfer is over. */
bool transfer_advance(struct transfer *transfer, ssize_t result);

/* Performs the rest on this thread. */
void transfer_perform(struct transfer *transfer);
