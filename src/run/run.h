/* What "vmio run" tells the library that it preloads, and what it hears back. */
#pragma once

#include <semaphore.h>
#include <signal.h>

#include "util/base.h"

#define RUN_OPTIONS "VMIO_RUN_OPTIONS"
#define RUN_GLOBS "VMIO_RUN_GLOBS"   /* one a line */
#define RUN_REPORT "VMIO_RUN_REPORT" /* the path of a struct run_report */

/*
 * AddressSanitizer ends a program in which another library comes before its own. This goes into its
 * variable and into its defaults, since a job may replace either.
 */
#define RUN_ASAN_OPTIONS "verify_asan_link_order=0"

#define RUN_DEFAULT_MIN_BYTES (64 * MIB)
#define RUN_REPORT_NOW SIGUSR1

/* Shared by the program and its descendants with a reporter process, which prints it at the end. */
struct run_report {
    pid_t program, reporter;
    sem_t printed;
    _Atomic uint64_t served, handed_back;
    _Atomic uint64_t hit_bytes, miss_bytes, read_bytes, peak_bytes;
    _Atomic bool has_refusal;
    char refusal[512]; /* why the first mapping that matched was not served */
};
