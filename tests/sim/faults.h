/* Decides which backing calls and allocations fail. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum fault_kind {
    FAULT_READ = 1,
    FAULT_WRITE = 2,
    FAULT_SYNC = 4,
    FAULT_META = 8,
    FAULT_MEMORY = 16,
    FAULT_ANY = 31,
};

struct faults {
    unsigned kinds;   /* the calls that count as chances */
    uint64_t nth;     /* fails this chance, counted from 1 */
    uint64_t one_in;  /* or fails them at random */
    uint64_t chances; /* so far */
    uint64_t struck;
};

extern struct faults faults;

bool fault_strikes(enum fault_kind kind);
