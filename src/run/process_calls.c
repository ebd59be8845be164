/* The calls that make, change and end processes, and syscall(2), which can stand for any other. */
#include <linux/seccomp.h>
#include <stdarg.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "run/attach.h"
#include "run/mappings.h"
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

/* ---- Calls that concern the scanner ---- */

/*
 * A process with threads can enter no other user or mount namespace. And the C library aborts if
 * a change of ids succeeds in one thread and fails in another, so their rights must stay equal.
 */
static bool needs_one_thread(long number, long option)
{
    if (number == SYS_prctl)
        return option == PR_SET_KEEPCAPS || option == PR_SET_SECUREBITS ||
               option == PR_CAPBSET_DROP;
    return number == SYS_unshare || number == SYS_setns || number == SYS_capset;
}

#define WITHOUT_SCANNER(call)                                                                      \
    ({                                                                                             \
        scanner_stop();                                                                            \
        __auto_type result = (call);                                                               \
        scanner_resume();                                                                          \
        result;                                                                                    \
    })

HOOK(int, unshare, int flags)
{
    return WITHOUT_SCANNER(NEXT(unshare)(flags));
}

HOOK(int, setns, int fd, int type)
{
    return WITHOUT_SCANNER(NEXT(setns)(fd, type));
}

HOOK(int, capset, void *header, const void *data)
{
    return WITHOUT_SCANNER(NEXT(capset)(header, data));
}

static int limited(int result)
{
    mappings_fit_limits();
    return result;
}

HOOK(int, setrlimit, int resource, const void *limit)
{
    return limited(NEXT(setrlimit)(resource, limit));
}
HOOK_ALIAS(setrlimit64, setrlimit);

HOOK(int, prlimit, pid_t pid, int resource, const void *limit, void *old)
{
    return limit ? limited(NEXT(prlimit)(pid, resource, limit, old))
                 : NEXT(prlimit)(pid, resource, limit, old);
}
HOOK_ALIAS(prlimit64, prlimit);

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
    if (needs_one_thread(SYS_prctl, option))
        return WITHOUT_SCANNER(
            NEXT(prctl)(option, arguments[1], arguments[2], arguments[3], arguments[4]));
    return NEXT(prctl)(option, arguments[1], arguments[2], arguments[3], arguments[4]);
}

HOOK(long, syscall, long number, ...)
{
    long arguments[6];
    va_list list;

    va_start(list, number);
    for (int i = 0; i < 6; i++)
        arguments[i] = va_arg(list, long);
    va_end(list);
    before_memory_call(number, arguments);
    if (installs_filter(number, arguments))
        leave_job();
    if (number == SYS_exit && job_channel && gettid() == getpid())
        scanner_end();
    bool stops_scanner = needs_one_thread(number, arguments[0]);
    if (stops_scanner)
        scanner_stop();
    long result = NEXT(syscall)(number, arguments[0], arguments[1], arguments[2], arguments[3],
                                arguments[4], arguments[5]);
    if (stops_scanner)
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
