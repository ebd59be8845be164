/* Preloaded into a daemon without sanitizers, this counts in $GATES/locks the mutexes it takes. */
#include <dlfcn.h>
#include <pthread.h>

#include "shared_count.h"

static _Atomic long *locks;
static __typeof__(pthread_mutex_lock) *real_lock;

int pthread_mutex_lock(pthread_mutex_t *mutex)
{
    if (!locks) { /* before there is a second thread */
        locks = map_count("locks");
        real_lock = dlsym(RTLD_NEXT, "pthread_mutex_lock");
    }
    ++*locks;
    return real_lock(mutex);
}
