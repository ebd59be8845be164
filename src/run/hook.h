/*
 * The library that "vmio run" preloads only watches. Each hook makes the program's own call, and
 * returns its result and errno. A hook may run in a signal handler, inside an allocator, after
 * vfork, or before our constructors.
 */
#pragma once

#include <dlfcn.h>
#include <sys/syscall.h>

#include "util/base.h"

#define EXPORTED __attribute__((visibility("default")))
#define THREAD_LOCAL __thread __attribute__((tls_model("initial-exec")))

/*
 * Begins our definition of a function of the C library. The one that it hides is looked up at the
 * start, since dlsym is not for signal handlers.
 */
#define HOOK(type, name, ...)                                                                      \
    EXPORTED type hook_##name(__VA_ARGS__) __asm__(#name);                                         \
    static void *_Atomic next_##name;                                                              \
    __attribute__((constructor(101))) static void find_##name(void)                                \
    {                                                                                              \
        store_relaxed(&next_##name, dlsym(RTLD_NEXT, #name));                                      \
    }                                                                                              \
    type hook_##name(__VA_ARGS__)

/* The definition that ours hides. */
#define NEXT(name)                                                                                 \
    (likely(load_relaxed(&next_##name)) ? (void)0 : find_##name(),                                 \
     (__typeof__(&hook_##name))load_relaxed(&next_##name))

/* Another name for a hook. */
#define HOOK_ALIAS(other, name)                                                                    \
    EXPORTED extern __typeof__(hook_##name) hook_##other __asm__(#other)                           \
        __attribute__((alias(#name)))

/*
 * Our own system calls pass no hook, are no point of cancellation, and leave errno alone. They
 * return a negative errno.
 */
long kernel_call(long number, long a, long b, long c, long d, long e, long f);
#define KERNEL_CALL(number, a, b, c, d, e, f, ...)                                                 \
    kernel_call(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))
#define KERNEL(name, ...) KERNEL_CALL(SYS_##name, __VA_ARGS__, 0, 0, 0, 0, 0, 0)

static inline void *pointer_of(long address)
{
    return (void *)address; /* NOLINT(performance-no-int-to-ptr) */
}
