/*
 * The governed mappings of this process.
 *
 * The scanner empties page tables by MADV_DONTNEED, which would destroy any memory but a file's. So
 * a range leaves this table, or is marked private, before the kernel gets the call that changes it.
 */
#pragma once

#include "run/channel.h"

struct mapping {
    uintptr_t start, end;
    uint64_t offset; /* of start, in the file */
    uint64_t key, inode_key;
    uint8_t flags;  /* enum use_flag */
    uint8_t advice; /* that the kernel has */
    bool is_shared, has_own_advice, is_locked;
};

/* These take the lock themselves, and only if the range meets a governed mapping. */
bool mappings_add(const struct mapping *mapping);
void mappings_forget(uintptr_t start, uintptr_t end);
void mappings_make_writable(uintptr_t start, uintptr_t end);
void mappings_note_advice(uintptr_t start, uintptr_t end, enum advice advice);
void mappings_note_emptied(uintptr_t start, uintptr_t end);

/* Copies the mapping that holds an address. */
bool mappings_find(uintptr_t address, struct mapping *copy);

void mappings_fit_limits(void);

/* Forgets them all, and takes no more. */
void mappings_end(void);
void mappings_inherit(void);

/* For the scanner, whose signals are blocked. */
void mappings_lock(void);
void mappings_unlock(void);
bool mappings_exist(void);

/* With the lock: the first mapping that ends after an address, or NULL. */
struct mapping *mapping_after(uintptr_t address);
struct mapping *mapping_next(struct mapping *mapping);

#define for_each_overlap(mapping, first, stop)                                                     \
    for (struct mapping *mapping = mapping_after(first); mapping && mapping->start < (stop);       \
         mapping = mapping_next(mapping))
