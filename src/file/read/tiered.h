/* Which files the tier may serve and take, and when it must forget one. All need the lock. */
#pragma once

#include "file/record.h"

/* For a handle that has just been opened. st is as the source gave it. Sleeps. */
void tiered_open(struct vmio_file *handle, const struct stat *st);

/* The same in two steps, for a lazy handle. The first may give NULL; the second takes it over. */
struct tier_name *tiered_name_of_path(const struct device *device, const char *path,
                                      const struct stat *st);
void tiered_attach(struct vmio_file *handle, struct tier_name *name);

/* Whether the page could be read without the source. */
bool tiered_holds(struct vmio_file *handle, uint64_t page);

/* The handle's name in the tier, or NULL if the source's file may not be that version now. */
struct tier_name *tiered_name(struct vmio_file *handle);

/* The same test for a name that was taken earlier. */
bool tiered_is_current(const struct file *file, const struct tier_name *name);

/*
 * Before what has a name in a directory loses it; tier_end_change follows. st is NULL if nothing is
 * there, or nothing below it. Sleeps.
 */
void tiered_begin_change(const struct device *device, struct tier_change *change, int dirfd,
                         const char *name, const struct stat *st);

/* ---- tier_copy.c ---- */

/* Offers what RAM has of a range. Sleeps. */
void tiered_copy(struct file *file, struct tier_name *name, struct page_range range,
                 enum tier_admission admission);

/* If pages that were just read have entered, their neighbours in RAM follow, and leave no holes. */
void tiered_copy_around(struct file *file, struct tier_name *name, struct page_range pages);
