/*
 * What a caller's signals say. FUSE_INTERRUPT cannot tell: it comes for any signal, Ctrl-Z too,
 * only for the first, and not for the close of a killed process.
 */
#pragma once

#include <sys/types.h>

enum fate {
    FATE_NONE,
    FATE_ASKED_TO_STOP, /* by SIGINT, SIGTERM or SIGQUIT, which it catches */
    FATE_DYING,
};

enum fate fate_of_thread(pid_t thread);
