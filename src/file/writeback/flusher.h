/*
 * The thread that starts write-back by the clock: for data that is getting old, and for another
 * attempt at data that failed. Its alarm is moved whenever its next task changes, so it never wakes
 * to look for work, and an idle cache does not wake at all.
 */
#pragma once

#include "file/write/state.h"

/* These two are called without the lock. */
int flusher_start(struct files *files);
void flusher_stop(struct files *files);

void flusher_rearm(struct files *files);
void flusher_schedule_retry(struct writes *writes);

/* Has the flusher pump, once the other threads have had the lock. */
void flusher_resume_soon(struct files *files);
