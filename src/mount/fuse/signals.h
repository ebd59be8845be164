/*
 * What a caller's signals say. FUSE_INTERRUPT cannot tell: it comes for any signal, Ctrl-Z too,
 * only for the first, and not for the close of a killed process.
 */
#pragma once

#include <sys/types.h>

enum signal_state {
    SIGNAL_NONE,
    SIGNAL_CAUGHT_STOP, /* by SIGINT, SIGTERM or SIGQUIT, which it catches */
    SIGNAL_FATAL,
};

enum signal_state signal_state_of(pid_t thread);
