/* The program's calls on its memory. */
#undef _FILE_OFFSET_BITS /* mmap and mmap64 are both defined here */

#include <elf.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "run/preload.h"

#define SERVED_FLAGS                                                                               \
    (MAP_SHARED | MAP_PRIVATE | MAP_FIXED | MAP_FIXED_NOREPLACE | MAP_POPULATE | MAP_NORESERVE |   \
     MAP_NONBLOCK | MAP_DENYWRITE)

#ifndef MADV_GUARD_INSTALL
#define MADV_GUARD_INSTALL 102
#endif

/* The program wants everything in memory, so there is nothing to gain. */
static _Atomic bool locks_all;

static int set_errno(int result)
{
    if (result >= 0)
        return result;
    errno = -result;
    return -1;
}

static struct page_range pages_of(const struct mapped_part *part)
{
    return pages_of_bytes(part->offset, part->len);
}

/* ---- Advice ---- */

/* Only into free memory: a hint must not push out what is cached. */
static int load_hinted(const struct mapped_part *part, char *shadow, void *unused)
{
    uint64_t room =
        excess(engine_get(run_engine, MEMORY_BUDGET), engine_get(run_engine, MEMORY_USED));
    struct page_range range = pages_of(part);

    range.end = min_u64(range.end, range.first + page_of(room - room / 8));
    return range.end > range.first ? handle_advise(part->handle, range, VMIO_WILLNEED) : 0;
}

static int advise(const struct mapped_part *part, char *shadow, void *advice)
{
    switch (*(int *)advice) {
    case MADV_NORMAL:
        return handle_advise(part->handle, pages_of(part), VMIO_NORMAL);
    case MADV_RANDOM:
        return handle_advise(part->handle, pages_of(part), VMIO_RANDOM);
    case MADV_SEQUENTIAL:
        return handle_advise(part->handle, pages_of(part), VMIO_SEQUENTIAL);
    case MADV_WILLNEED:
    case MADV_POPULATE_READ:
        return load_hinted(part, shadow, NULL);
    case MADV_HUGEPAGE:
    case MADV_NOHUGEPAGE:
    case MADV_DONTDUMP:
    case MADV_DODUMP:
    case MADV_MERGEABLE:
    case MADV_UNMERGEABLE:
        return 0; /* these would mark the shadow, and change no byte */
    default:
        /* The kernel judges it, and remembers it for when the range is handed back. */
        return (int)errno_result(kernel_madvise(shadow, part->len, *(int *)advice));
    }
}

EXPORTED int madvise(void *addr, size_t len, int advice)
{
    int result;

    /* A guard in the shadow would stop nobody. */
    if (advice == MADV_GUARD_INSTALL && set_errno(hand_back(addr, len)))
        return -1;
    if ((advice == MADV_DONTFORK || advice == MADV_DOFORK) &&
        set_errno(hand_back_unless_whole(addr, len)))
        return -1;
    return with_served(addr, len, advise, &advice, &result) ? set_errno(result)
                                                            : kernel_madvise(addr, len, advice);
}

EXPORTED int posix_madvise(void *addr, size_t len, int advice)
{
    return advice == POSIX_MADV_DONTNEED || madvise(addr, len, advice) == 0 ? 0 : errno;
}

/* ---- Mapping ---- */

/* A pattern without a slash is matched against the file's own name. */
static bool matches(const char *globs, int fd)
{
    char path[PATH_MAX];
    char glob[PATH_MAX];

    linux_system.name(fd, path, sizeof path);
    for (size_t len; *globs; globs += len + (globs[len] == '\n')) {
        len = strcspn(globs, "\n");
        snprintf(glob, sizeof glob, "%.*s", (int)len, globs);
        if (strcmp(glob, path) == 0 ||
            fnmatch(glob, strchr(glob, '/') ? path : basename(path), 0) == 0)
            return true;
    }
    return false;
}

static bool is_code(int fd)
{
    char magic[SELFMAG];

    return pread(fd, magic, SELFMAG, 0) == SELFMAG && memcmp(magic, ELFMAG, SELFMAG) == 0;
}

static bool is_wanted(size_t len, int prot, int flags, int fd)
{
    struct stat st;

    if (prot != PROT_READ || (flags & ~SERVED_FLAGS) || locks_all || !getenv(RUN_OPTIONS))
        return false;
    const char *globs = getenv(RUN_GLOBS);
    if ((!globs && len < RUN_DEFAULT_MIN_BYTES) || (fcntl(fd, F_GETFL) & O_ACCMODE) != O_RDONLY ||
        fstat(fd, &st) || !S_ISREG(st.st_mode))
        return false;
    return globs ? matches(globs, fd) : !is_code(fd);
}

/* Returns NULL if it is the kernel's after all. */
static void *map_served(void *addr, size_t len, int flags, int fd, off_t offset)
{
    int lazy = flags & ~MAP_POPULATE;
    struct served_request request = {.len = len, .offset = offset};
    int result;

    /* The kernel decides what becomes of a named place, before the shadow can land there. */
    request.address = addr ? kernel_mmap(addr, len, PROT_READ, lazy, fd, offset) : NULL;
    if (request.address == MAP_FAILED)
        return NULL;
    request.shadow =
        kernel_mmap(NULL, len, PROT_READ, lazy & ~(MAP_FIXED | MAP_FIXED_NOREPLACE), fd, offset);
    if (request.shadow == MAP_FAILED)
        return request.address;
    snprintf(request.path, sizeof request.path, "/proc/self/task/%d/fd/%d", gettid(), fd);
    char *place = request.address;
    char *served = serve(&request);
    if (served) {
        if (flags & MAP_POPULATE)
            with_served(served, len, load_hinted, NULL, &result);
        return served;
    }
    kernel_munmap(request.shadow, len);
    /* The attempt may have replaced what the kernel put there. */
    return place ? kernel_mmap(place, len, PROT_READ, (flags & ~MAP_FIXED_NOREPLACE) | MAP_FIXED,
                               fd, offset)
                 : NULL;
}

EXPORTED void *mmap(void *addr, size_t len, int prot, int flags, int fd, off_t offset)
{
    int saved_errno = errno;

    if ((flags & MAP_FIXED) && set_errno(release_served(addr, len, RELEASE_TO_REPLACE)))
        return MAP_FAILED;
    void *served =
        is_wanted(len, prot, flags, fd) ? map_served(addr, len, flags, fd, offset) : NULL;
    if (served != MAP_FAILED)
        errno = saved_errno;
    return served ?: kernel_mmap(addr, len, prot, flags, fd, offset);
}

EXPORTED void *mmap64(void *addr, size_t len, int prot, int flags, int fd, off64_t offset)
{
    return mmap(addr, len, prot, flags, fd, offset);
}

EXPORTED int munmap(void *addr, size_t len)
{
    return set_errno(release_served(addr, len, RELEASE_TO_UNMAP)) ?: kernel_munmap(addr, len);
}

EXPORTED void *mremap(void *addr, size_t old_len, size_t new_len, int flags, ...)
{
    void *target = NULL;
    va_list arguments;

    va_start(arguments, flags);
    if (flags & (MREMAP_FIXED | MREMAP_DONTUNMAP))
        target = va_arg(arguments, void *);
    va_end(arguments);
    if (set_errno(hand_back(addr, max_u64(old_len, new_len))) ||
        ((flags & MREMAP_FIXED) && set_errno(release_served(target, new_len, RELEASE_TO_REPLACE))))
        return MAP_FAILED;
    return kernel_mremap(addr, old_len, new_len, flags, target);
}

static int do_nothing(const struct mapped_part *part, char *shadow, void *unused)
{
    return 0;
}

EXPORTED int mprotect(void *addr, size_t len, int prot)
{
    int result;

    if (prot == PROT_READ && with_served(addr, len, do_nothing, NULL, &result))
        return set_errno(result);
    return set_errno(hand_back(addr, len)) ?: kernel_mprotect(addr, len, prot);
}

EXPORTED int pkey_mprotect(void *addr, size_t len, int prot, int pkey)
{
    if (pkey == -1) /* needs no support for keys */
        return mprotect(addr, len, prot);
    return set_errno(hand_back(addr, len))
               ?: (int)syscall(SYS_pkey_mprotect, addr, len, (long)prot, (long)pkey);
}

/* ---- Locks and residency ---- */

static int pin(const struct mapped_part *part, char *shadow, void *unused)
{
    return handle_pin(part->handle, pages_of(part))
               ?: maps_repair(&run_engine->maps, part->handle, pages_of(part));
}

static int unpin(const struct mapped_part *part, char *shadow, void *unused)
{
    return handle_unpin(part->handle, pages_of(part))
               ?: maps_repair(&run_engine->maps, part->handle, pages_of(part));
}

/* These calls round the address down themselves. */
static bool with_pages(const void *addr, size_t len,
                       int (*task)(const struct mapped_part *, char *, void *), int *result)
{
    size_t within = (uintptr_t)addr % PAGE_BYTES;

    return with_served((const char *)addr - within, len + within, task, NULL, result);
}

EXPORTED int mlock2(const void *addr, size_t length, unsigned flags)
{
    int result;

    return with_pages(addr, length, pin, &result) ? set_errno(result)
                                                  : kernel_mlock(addr, length, flags);
}

EXPORTED int mlock(const void *addr, size_t len)
{
    return mlock2(addr, len, 0);
}

EXPORTED int munlock(const void *addr, size_t len)
{
    int result;

    return with_pages(addr, len, unpin, &result) ? set_errno(result) : kernel_munlock(addr, len);
}

EXPORTED int mlockall(int flags)
{
    locks_all = true;
    /* A sanitizer must get to ignore it, or terabytes of its shadow memory would be locked. */
    return set_errno(hand_back(NULL, SIZE_MAX)) ?: NEXT(mlockall)(flags);
}

static int report_residency(const struct mapped_part *part, char *shadow, void *vector)
{
    unsigned char *states = vector;

    handle_residency(part->handle, page_of(part->offset), page_of(part->len), states);
    for (size_t i = 0; i < page_of(part->len); i++)
        states[i] &= VMIO_PAGE_RESIDENT;
    return 0;
}

EXPORTED int mincore(void *start, size_t len, unsigned char *vec)
{
    int result;

    return vec && with_served(start, len, report_residency, vec, &result)
               ? set_errno(result)
               : kernel_mincore(start, len, vec);
}
