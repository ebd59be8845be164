/* What the machine has to offer. */
#pragma once

#include "util/base.h"

uint64_t machine_ram_bytes(void);

/* Each is the machine's, or that of the process's cgroup where that is tighter. */
struct machine_memory {
    uint64_t total_bytes;     /* that can be used without being throttled */
    uint64_t available_bytes; /* with the kernel's cache of files, which it can drop */
    unsigned stalled_percent; /* of the last ten seconds, in which all tasks waited for memory */
    uint64_t limit_bytes;     /* that can be used at all */
    uint64_t free_bytes;      /* that can be taken before the kernel drops anything */
};

/* Reads files of /proc and /sys, so it is not for a thread that holds the cache's lock. */
struct machine_memory machine_memory(void);

/* As they were last read. Making a cache reads them, so these are safe under a cache's lock. */
uint64_t machine_usable_bytes(void); /* total_bytes */
uint64_t machine_limit_bytes(void);

/* What it has cached of inodes, names and their blocks, which counts as available too. */
uint64_t machine_metadata_bytes(void);

/* The machine's own available_bytes, whatever the cgroup's. */
uint64_t machine_available_bytes(void);

/* What the kernel has evicted of files and had to read again, ever. */
uint64_t machine_refaulted_bytes(void);

/* The kernel's largest read-ahead on a device; a guess where it does not tell. */
uint64_t device_readahead_bytes(unsigned major, unsigned minor);

/* What a process, and the children that it has waited for, have read from block devices. */
uint64_t process_device_bytes(int pid);
