/*
 * When dirty pages are written, and when a writer must wait.
 *
 * No thread owns write-back. Whoever changes something calls writeback_pump, which gives the
 * device's sweeps their turns until its queue is full: a writer, an fsync, the end of a request,
 * and for old or failed data the flusher. It never sleeps, and needs no file's sleep lock.
 */
#pragma once

#include "file/write/state.h"

void writeback_pump(struct device *device);

/* Has the file's background sweep pass over all its pages. The caller pumps. */
void writeback_sweep_file(struct writes *writes, enum sweep_kind kind);

/* Called after a write: follows a sequential writer with full requests, and pumps. */
void writeback_after_write(struct writes *writes, uint64_t offset, size_t len);

/* Sleeps until the dirty pages of a range are written. Gives -EBUSY if some are held back. */
int writeback_range(struct writes *writes, struct page_range range, enum sweep_kind kind);

/* Ends the file's sweeps. The caller marks the pages. */
void writeback_note_error(struct writes *writes, int error);

/* Whether the file may have another counted page. */
bool writeback_has_room(const struct writes *writes);

/* All failed files together leave some of dirty.max to the others. */
bool writeback_has_room_for_failed(const struct files *files);

/* Helps to make room, and sleeps once. Fails if room will never come. */
int writeback_throttle(struct writes *writes);

/* For the budget: starts on whatever can be written. Returns whether anything can. */
bool writeback_launder(struct files *files);

void device_update_limits(struct device *device);

/* The most time that a device may need for its dirty pages, such that dirty.age holds too. */
uint64_t writeback_backlog_ns(const struct limits *limits);
