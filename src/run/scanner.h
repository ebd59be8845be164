/* The thread that a process gets with its first governed mapping. It scans, and obeys orders. */
#pragma once

#include "util/base.h"

void scanner_init(void);

/* Returns whether it runs. */
bool scanner_start(void);

/* Has it scan a range that is going away, and waits a few milliseconds at most. */
void scanner_take_last_look(uintptr_t start, uintptr_t end);

bool scanner_is_running(void);

/* For calls that need a process without threads, or change one thread's rights. scanner_resume
 * starts it where needed. */
void scanner_stop(void);
void scanner_resume(void);

/* Stops it for good, and gives up the mappings. */
void scanner_end(void);

void scanner_forget_in_child(void);
