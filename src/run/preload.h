/*
 * The library that "vmio run" preloads.
 *
 * For each mapping that it serves, it also keeps the kernel's own mapping of the file, untouched,
 * at another address. Moving that shadow into place hands a range back at any time, even in a
 * forked child, and needs no descriptor. Before Linux 6.17 mremap moves only one area, so nothing
 * may mark a part of a shadow.
 */
#pragma once

#include <dlfcn.h>
#include <sys/mman.h>

#include "engine/layers.h"
#include "run/run.h"

#define EXPORTED __attribute__((visibility("default")))

/* The definition that ours hides. */
#define NEXT(name)                                                                                 \
    ({                                                                                             \
        static _Atomic(__typeof__(&name)) next_;                                                   \
        if (!next_)                                                                                \
            next_ = (__typeof__(&name))dlsym(RTLD_NEXT, #name);                                    \
        atomic_load(&next_);                                                                       \
    })

/* ---- kernel.c: the system calls. The linker sends the engine's own calls here too. ---- */

void *kernel_mmap(void *address, size_t len, int prot, int flags, int fd,
                  off_t offset) __asm__("__wrap_mmap64");
void *kernel_mremap(void *old, size_t old_len, size_t len, int flags,
                    void *address) __asm__("__wrap_mremap");
int kernel_munmap(void *address, size_t len) __asm__("__wrap_munmap");
int kernel_mprotect(void *address, size_t len, int prot) __asm__("__wrap_mprotect");
int kernel_madvise(void *address, size_t len, int advice) __asm__("__wrap_madvise");
int kernel_mlock(const void *address, size_t len, unsigned flags) __asm__("__wrap_mlock2");
int kernel_munlock(const void *address, size_t len) __asm__("__wrap_munlock");
int kernel_mincore(void *address, size_t len, unsigned char *states) __asm__("__wrap_mincore");

/* ---- service.c ---- */

/* NULL until a mapping has matched. */
extern struct vmio_cache *_Atomic run_engine;

/* Runs task on a thread that has the engine's descriptors. The caller has the ranges' lock. */
int service_call(int (*task)(void *argument), void *argument);

/* On that thread: has the mapping handed back when someone starts to change the file. */
int service_watch(const struct vmio_file *handle);
void service_unwatch(int watch);

void service_forget_in_child(void);

/* ---- ranges.c: the served addresses ---- */

struct served_request {
    char *address; /* NULL for anywhere */
    size_t len;
    off_t offset;
    char *shadow;
    char path[64]; /* of the program's descriptor */
};

/* Takes no lock and allocates nothing, since an allocator may be the caller. */
bool is_served(const void *start, size_t len);

/* Returns the address, or NULL after report_refusal. */
char *serve(struct served_request *request);

enum release_cause {
    RELEASE_TO_KERNEL,  /* the program goes on using the bytes */
    RELEASE_TO_REPLACE, /* it is about to map something else there */
    RELEASE_TO_UNMAP,
};

/*
 * Turns the served parts of a range into the kernel's mappings. After -ENOMEM some are still
 * served, so the program's call must not reach the kernel.
 */
int release_served(const void *start, size_t len, enum release_cause cause);

static inline int hand_back(const void *start, size_t len)
{
    return release_served(start, len, RELEASE_TO_KERNEL);
}

/* The same, unless the range is exactly one served mapping. */
int hand_back_unless_whole(const void *start, size_t len);

/*
 * On a thread of the service: hands back the mappings for which has_changed says so. Returns false
 * if some are left, which any later call tries again.
 */
bool hand_back_changed(bool (*has_changed)(const struct vmio_file *handle, int watch,
                                           void *context),
                       void *context);

/*
 * If one served mapping holds all of a range, runs task for it on the service's thread. Otherwise
 * it hands back whatever is served there. Returns false if the call is now the kernel's to answer.
 */
bool with_served(const void *start, size_t len,
                 int (*task)(const struct mapped_part *, char *shadow, void *context),
                 void *context, int *result);

/* ---- report.c ---- */

void report_served(void);
void report_handed_back(void);
void report_refusal(const char *reason);
void report_counters(void);
void report_forget_in_child(void);
