/* The calls that make, change and end processes, and syscall(2), which can stand for any other. */
#include <linux/seccomp.h>
#include <stdarg.h>
#include <sys/prctl.h>

#include "run/attach.h"
#include "run/memory_calls.h"
#include "run/scanner.h"

/* Not in a handler of pthread_atfork, where the allocator may still be locked. */
HOOK(pid_t, fork, void)
{
    pid_t child = NEXT(fork)();

    if (child == 0)
        scanner_resume();
    return child;
}

/* Shells and Python's workers end this way. */
HOOK(void, _exit, int status)
{
    prepare_exit();
    NEXT(_exit)(status);
}
HOOK_ALIAS(_Exit, _exit);

/* A process with threads can enter no other user or mount namespace. */
HOOK(int, unshare, int flags)
{
    scanner_stop();
    int result = NEXT(unshare)(flags);
    scanner_resume();
    return result;
}

HOOK(int, setns, int fd, int type)
{
    scanner_stop();
    int result = NEXT(setns)(fd, type);
    scanner_resume();
    return result;
}

/* A filter may kill the process for a call of ours. libseccomp probes with a NULL one. */
static bool installs_filter(long number, const long arguments[6])
{
    if (number == SYS_prctl)
        return arguments[0] == PR_SET_SECCOMP &&
               (arguments[1] == SECCOMP_MODE_STRICT || arguments[2]);
    return number == SYS_seccomp && ((arguments[0] == SECCOMP_SET_MODE_STRICT && !arguments[1]) ||
                                     (arguments[0] == SECCOMP_SET_MODE_FILTER && arguments[2]));
}

/* As the C library's do, these two pass on as many arguments as there can be. */
HOOK(int, prctl, int option, ...)
{
    long arguments[6] = {option};
    va_list list;

    va_start(list, option);
    for (int i = 1; i < 5; i++)
        arguments[i] = va_arg(list, long);
    va_end(list);
    if (installs_filter(SYS_prctl, arguments))
        leave_job();
    return NEXT(prctl)(option, arguments[1], arguments[2], arguments[3], arguments[4]);
}

HOOK(long, syscall, long number, ...)
{
    bool needs_one_thread = number == SYS_unshare || number == SYS_setns;
    long arguments[6];
    va_list list;

    va_start(list, number);
    for (int i = 0; i < 6; i++)
        arguments[i] = va_arg(list, long);
    va_end(list);
    before_memory_call(number, arguments);
    if (installs_filter(number, arguments))
        leave_job();
    if (needs_one_thread)
        scanner_stop();
    long result = NEXT(syscall)(number, arguments[0], arguments[1], arguments[2], arguments[3],
                                arguments[4], arguments[5]);
    if (needs_one_thread)
        scanner_resume();
    return result;
}

long kernel_call(long number, long a, long b, long c, long d, long e, long f)
{
    int saved_errno = errno;
    long result = NEXT(syscall)(number, a, b, c, d, e, f);

    if (result == -1)
        result = -errno;
    errno = saved_errno;
    return result;
}
