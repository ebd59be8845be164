/* What a raw request says, for those who look at it before or beside libfuse. */
#pragma once

#include <linux/fuse.h>
#include <sys/types.h>

#include "util/base.h"

/* Newer than libfuse 3.14, which is given them as CREATE and GETATTR. */
#define OPCODE_TMPFILE 51 /* Linux 6.1 */
#define OPCODE_STATX 52   /* Linux 6.6 */

/* What is at stake if a request is given up. */
enum effect {
    UNTOUCHABLE,
    QUESTION, /* any program can take EINTR for it */
    WAIT,     /* it changes nothing, but EINTR would look like lost data, or bring SIGBUS */
    CHANGE,
};

/* What a request lacks is 0 or NULL. The texts lie in its buffer. */
struct request {
    const struct fuse_in_header *header; /* with the opcode that libfuse is given */
    uint32_t kernel_opcode;
    enum effect effect;
    const char *word;   /* for "vmio top"; NULL if it never reaches the source, or has no node */
    uint64_t inodes[2]; /* its own, and a second */
    uint64_t files[2];  /* the kernel's handles */
    bool may_have_file;
    const char *name;     /* that it looks up or removes */
    const char *new_name; /* that it makes */
    const char *xattr;    /* that it reads */
    int flags;            /* as for open(2), of an open, a read or a write */
    uint64_t offset;      /* of a read or write, as are the next two */
    uint32_t size;
    bool is_for_pages; /* it fills the kernel's pages, or writes them back */
};

struct request request_decode(const struct fuse_in_header *header, uint32_t kernel_opcode);
