/* What the daemon knows of the kernel's inodes. */
#pragma once

#include "mount/mount.h"

#define NO_ASKER (-1)

/* Like UNKNOWN_STAMP, but the next answer will be the kernel's only one. */
#define DROPPED_STAMP 4

/* Which version of a file some pages are of. Either of the two identifies it: see file_version. */
struct contents {
    uint64_t stamp;
    uint32_t data_generation;
};

/* A node as the kernel knows it, in the node's private bytes. Under the mount's lock. */
struct inode {
    uint64_t lookups;         /* the kernel's count; one reference stands for them all */
    struct list use_link;     /* while the kernel knows it, least recently used first */
    struct open_file *opens;  /* each keeps the node open */
    uint64_t attribute_stamp; /* of the attributes that the kernel has */
    struct contents front;    /* of its pages; zeros until it has opened the file */
    uint64_t served_version;  /* see unopened.c */
    uint64_t shown_number;    /* the inode number that the kernel has */
    uint64_t least_size;      /* that the kernel may take the file to have */
    uint64_t told_size;       /* that we last gave it, or that it has written */
    struct fastmap *fastmap;
    struct direct_write *direct_writes; /* that the kernel's pages may lack */
    struct pending_drop *pending_drop;
    uint32_t dropped_ticket;        /* of the last drop of all its pages that succeeded */
    _Atomic uint32_t changes_heard; /* read without the lock */
    uid_t uid;                      /* with gid and mode, the rights that the kernel has */
    gid_t gid;
    pid_t mode_asker;            /* who has asked for the attributes since mode_is_news was set */
    struct turns blocks_writers; /* no open for writing completes meanwhile */
    struct turns writing;        /* see direct_write.c */
    struct turns opening;        /* see implicit.c */
    _Atomic uint16_t retries;    /* that keep it open: see estale.c; used without the lock */
    uint16_t mode;
    uint8_t renewals;       /* see generation_for */
    bool mode_is_news;      /* see inode_announce_mode */
    _Atomic bool has_pages; /* the kernel may have, if only for a mapping; read without the lock */
    bool size_is_withheld;  /* it has ignored told_size: see admit_size in front.c */
    _Atomic bool lacks_capability;   /* is known to: see drop_capability; used without the lock */
    _Atomic bool name_may_be_cached; /* by the kernel; read without the lock */
    bool shows_no_blocks;
    bool is_syncing;          /* for a caller, so the kernel keeps its writers out */
    bool kernel_has_children; /* a listing gave it their attributes, and it has forgotten none */
};

static inline struct inode *inode_of(const struct node *node)
{
    return node_private(node);
}

static inline struct node *node_of(const struct inode *inode)
{
    return node_of_private(inode);
}

static inline struct inode *inode_at(const struct mount *mount, fuse_ino_t number)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): the kernel hands our address back */
    return number == FUSE_ROOT_ID ? mount->root : (struct inode *)(uintptr_t)number;
}

static inline struct node *node_at(fuse_req_t request, fuse_ino_t number)
{
    return node_of(inode_at(mount_of(request), number));
}

static inline fuse_ino_t number_of(const struct mount *mount, const struct inode *inode)
{
    return inode == mount->root ? FUSE_ROOT_ID : (uintptr_t)inode;
}

/* Whether new attributes may have to wait until the kernel's pages are dropped: see front.c. */
enum front_check {
    FRONT_CHECKED,
    FRONT_UNCHECKED,
};

/* Looks a name up and counts that as the kernel's. On -ENOENT, entry is a negative one. */
int inode_look_up(fuse_req_t request, struct node *parent, const char *name, bool may_wait,
                  struct fuse_entry_param *entry);
void inode_forget(struct mount *mount, struct inode *inode, uint64_t lookups);

/* The same for a node that has been found, and whose reference is taken over. */
void inode_enter(struct mount *mount, pid_t asker, struct inode *inode,
                 struct node_attributes *attrs, enum front_check check,
                 struct fuse_entry_param *entry);

/* Makes an answer fit for the kernel, and returns how many seconds it may keep it. */
double inode_prepare_reply(struct mount *mount, pid_t asker, struct inode *inode,
                           struct node_attributes *attrs, enum front_check check);

/* Those that the kernel was last given, without the times. */
struct stat inode_told_attributes(struct mount *mount, const struct inode *inode);

/*
 * For a change of mode that no reply carries. The kernel has to ask, and checks rights by the old
 * mode if a notification overtakes our answer. So until it has shown that it has the new one, it
 * may keep no attributes, and needs no notification of them.
 */
void inode_announce_mode(struct mount *mount, struct inode *inode);

/* The kernel is about to keep something that only a notification would take from it. */
void inode_resume_notifications(struct mount *mount, struct inode *inode);

/*
 * The kernel has checked another user's rights against attributes that may be old. Gives -ESTALE if
 * the source's differ, on which the kernel looks the file up again and checks anew.
 */
int inode_confirm_rights(fuse_req_t request, struct inode *inode);

/* The most inodes that the kernel should know. */
uint64_t inode_limit(const struct mount *mount);
