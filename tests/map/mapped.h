/* Mappings are tested with each of the rights that a process may have to userfaultfd. */
#pragma once

#include "../lib/fixture.h"

#define PAGE ((size_t)VMIO_PAGE_SIZE)
#define READ_WRITE (PROT_READ | PROT_WRITE)

enum rights {
    PRIVILEGED,
    ORDINARY, /* faults in user mode only */
    FORBIDDEN,
};

extern enum rights rights;

/* Takes the name of the rights from the first argument. Exits as skipped if they cannot be had. */
void choose_rights(int argc, char **argv);

char *map(vmio_file *file, size_t offset, size_t len, int prot);

/* Returns the signal that a load or a store raises, or 0. */
int signal_from_touch(char *address, bool stores);

size_t pages_with(vmio_file *file, unsigned state);
