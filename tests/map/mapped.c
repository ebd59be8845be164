#include "mapped.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "io/userfault.h"
#include "rights.h"

enum rights rights;

void choose_rights(int argc, char **argv)
{
    const char *name = argc > 1 ? argv[1] : "ordinary";
    bool covers_system_calls = false;

    rights = strcmp(name, "privileged") == 0 ? PRIVILEGED
             : strcmp(name, "ordinary") == 0 ? ORDINARY
                                             : FORBIDDEN;
    int error = rights == PRIVILEGED ? 0 : restrict_userfaultfd(rights == ORDINARY);
    int fd = userfault_open(&covers_system_calls);
    if (error || (fd < 0) != (rights == FORBIDDEN) ||
        covers_system_calls != (rights == PRIVILEGED)) {
        printf("skipped: this process cannot have userfaultfd as \"%s\"\n", name);
        exit(SKIPPED);
    }
    if (fd >= 0)
        close(fd);
}

char *map(vmio_file *file, size_t offset, size_t len, int prot)
{
    void *address = NULL;

    if (vmio_mmap(file, (off_t)offset, len, prot, 0, &address))
        fail_msg("%s", vmio_last_error());
    return address;
}

static sigjmp_buf escape;

static void escape_with(int signal)
{
    siglongjmp(escape, signal);
}

int signal_from_touch(char *address, bool stores)
{
    struct sigaction catching = {.sa_handler = escape_with};
    struct sigaction old_bus;
    struct sigaction old_segv;

    sigaction(SIGBUS, &catching, &old_bus);
    sigaction(SIGSEGV, &catching, &old_segv);
    int signal = sigsetjmp(escape, 1);
    if (signal == 0) {
        char byte = *(volatile char *)address;
        if (stores)
            *(volatile char *)address = byte;
    }
    sigaction(SIGBUS, &old_bus, NULL);
    sigaction(SIGSEGV, &old_segv, NULL);
    return signal;
}

size_t pages_with(vmio_file *file, unsigned state)
{
    size_t count = 0;
    unsigned char own = 0;

    for (uint64_t offset = 0, size = size_of(file); offset < size; offset += PAGE) {
        assert_true(vmio_resident(file, (off_t)offset, 1, &own) >= 0);
        count += (own & state) != 0;
    }
    return count;
}
