/*
 * What a caller's signals say. FUSE_INTERRUPT cannot tell: it comes for any signal, Ctrl-Z too,
 * only for the first, and not for the close of a killed process.
 */
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "mount/fuse/fuse.h"

#define BIT(signal) (UINT64_C(1) << ((signal)-1))
#define HARMLESS                                                                                   \
    (BIT(SIGCHLD) | BIT(SIGCONT) | BIT(SIGSTOP) | BIT(SIGTSTP) | BIT(SIGTTIN) | BIT(SIGTTOU) |     \
     BIT(SIGURG) | BIT(SIGWINCH))
#define STOPPING (BIT(SIGINT) | BIT(SIGTERM) | BIT(SIGQUIT))

static uint64_t mask_in(const char *line, const char *label)
{
    return strncmp(line, label, strlen(label)) ? 0 : strtoull(line + strlen(label), NULL, 16);
}

/* The signal that kills a process stays pending until it is gone. */
enum signal_state signal_state_of(pid_t thread)
{
    uint64_t pending = 0;
    uint64_t kept_off = 0;
    uint64_t caught = 0;
    char line[128];

    snprintf(line, sizeof line, "/proc/%d/status", (int)thread);
    FILE *status = fopen(line, "re");
    if (!status)
        return SIGNAL_NONE;
    while (fgets(line, sizeof line, status)) {
        pending |= mask_in(line, "SigPnd:") | mask_in(line, "ShdPnd:");
        kept_off |= mask_in(line, "SigBlk:") | mask_in(line, "SigIgn:");
        caught |= mask_in(line, "SigCgt:");
    }
    fclose(status);

    pending &= ~kept_off;
    if (pending & ~caught & ~HARMLESS)
        return SIGNAL_FATAL;
    return pending & STOPPING ? SIGNAL_CAUGHT_STOP : SIGNAL_NONE;
}
