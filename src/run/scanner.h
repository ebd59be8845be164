/* The thread that a process gets with its first governed mapping. It scans, and obeys orders. */
#pragma once

#include "util/base.h"

void scanner_init(void);

/* Returns whether it runs. */
bool scanner_start(void);

/* For calls that a process with threads may not make. scanner_resume starts it where needed. */
void scanner_stop(void);
void scanner_resume(void);

/* Stops it for good, and gives up the mappings. */
void scanner_end(void);

void scanner_forget_in_child(void);
