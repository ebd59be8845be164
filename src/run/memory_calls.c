/* The program's calls on its memory. */
#include "run/memory_calls.h"

#include <elf.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "run/attach.h"
#include "run/descriptors.h"
#include "run/mappings.h"
#include "run/scanner.h"
#include "run/selection.h"

#define NOTABLE_BYTES (16 * MIB) /* of a mapping outside --data */

static uintptr_t end_of(const void *start, size_t len)
{
    return (uintptr_t)start +
           min_u64(round_up(min_u64(len, INT64_MAX), PAGE_BYTES), UINTPTR_MAX - (uintptr_t)start);
}

/* The kernel will refuse an unaligned address, or an empty range. */
static bool is_range(const void *start, size_t len)
{
    return (uintptr_t)start % PAGE_BYTES == 0 && len;
}

static void forget(const void *start, size_t len)
{
    if (is_range(start, len))
        mappings_forget((uintptr_t)start, end_of(start, len));
}

/* ---- Mapping ---- */

static bool is_code(int fd)
{
    char magic[SELFMAG];

    return KERNEL(pread64, fd, magic, SELFMAG, 0) == SELFMAG && memcmp(magic, ELFMAG, SELFMAG) == 0;
}

static bool is_wanted(const char *path, size_t len, int fd)
{
    if (selection_has_globs())
        return matches_glob(path);
    return !selection_has_data() && len >= RUN_DEFAULT_MIN_BYTES && !is_code(fd);
}

/* Finds the keys of a file that is to be governed. The governor gets its inode with its name. */
__attribute__((noinline)) static bool identify(int fd, size_t len, struct mapping *mapping)
{
    char path[PATH_MAX];
    struct statfs filesystem;
    struct stat st;

    mapping->key = descriptor_key(fd);
    if (!mapping->key && !selection_has_globs() && len < NOTABLE_BYTES)
        return false;
    if (KERNEL(fstat, fd, &st) || !S_ISREG(st.st_mode) || KERNEL(fstatfs, fd, &filesystem))
        return false;
    mapping->inode_key = inode_key(st.st_dev, st.st_ino);
    if (mapping->key) {
        post_name(mapping->key, "", 0, mapping->inode_key);
        return has_backing_store(&filesystem);
    }

    size_t path_len = descriptor_path(fd, path, sizeof path);
    if (path_len == 0 || (!has_backing_store(&filesystem) && !matches_glob(path)))
        return false;
    if (!is_wanted(path, len, fd)) {
        if (selection_has_data() && len >= NOTABLE_BYTES && !is_code(fd))
            post_obstacle(path, OBSTACLE_OUTSIDE);
        return false;
    }
    mapping->key = path_key(path, path_len);
    return post_name(mapping->key, path, path_len, mapping->inode_key) &&
           has_backing_store(&filesystem);
}

/* An allocator that keeps its heap in a file has its lock now, and a new thread would need it. */
static bool may_be_heap(const struct mapping *mapping, void *caller)
{
    struct dl_find_object object;

    return (mapping->flags & (USE_WRITABLE | USE_PRIVATE)) &&
           _dl_find_object(caller, &object) == 0 && (void *)calloc >= object.dlfo_map_start &&
           (void *)calloc < object.dlfo_map_end;
}

static void govern(struct mapping *mapping, const void *start, size_t len, void *caller)
{
    mapping->start = (uintptr_t)start;
    mapping->end = end_of(start, len);
    if (!mappings_add(mapping))
        post_obstacle_of(mapping->key, OBSTACLE_TOO_MANY);
    else if (!scanner_is_running() && (may_be_heap(mapping, caller) || !scanner_start()))
        post_obstacle_of(mapping->key, OBSTACLE_NO_SCANNER);
}

HOOK(void *, mmap, void *address, size_t len, int prot, int flags, int fd, off_t offset)
{
    const struct channel *channel = job_channel;
    struct mapping mapping = {.offset = (uint64_t)offset,
                              .flags = USE_MAPPED,
                              .is_shared = (flags & MAP_TYPE) != MAP_PRIVATE};

    if (flags & MAP_FIXED)
        forget(address, len);
    if (!channel || (flags & MAP_ANONYMOUS) || (prot & PROT_EXEC))
        return NEXT(mmap)(address, len, prot, flags, fd, offset);

    int saved_errno = errno;
    bool is_governed = identify(fd, len, &mapping) && is_attached_process();
    errno = saved_errno;
    if (prot & PROT_WRITE)
        mapping.flags |= mapping.is_shared ? USE_WRITABLE : USE_PRIVATE;
    /* A hint must not push out what is kept. Where it is writable, it also copies every page. */
    uint64_t room = round_down(channel->room_bytes, PAGE_BYTES);
    bool is_cut = is_governed && (flags & MAP_POPULATE) && !(flags & MAP_NONBLOCK) &&
                  !(mapping.flags & USE_PRIVATE) && len > room;

    void *start =
        NEXT(mmap)(address, len, prot, is_cut ? flags & ~MAP_POPULATE : flags, fd, offset);
    if (start == MAP_FAILED || !is_governed)
        return start;
    count_mapping();
    govern(&mapping, start, len, __builtin_return_address(0));
    if (is_cut)
        KERNEL(madvise, start, room, MADV_POPULATE_READ);
    return start;
}
HOOK_ALIAS(mmap64, mmap);

HOOK(int, munmap, void *address, size_t len)
{
    forget(address, len);
    return NEXT(munmap)(address, len);
}

/* Returns whether a governed mapping is being moved. */
static bool before_remap(void *old, size_t old_len, void *target, size_t len, int flags,
                         struct mapping *mapping)
{
    bool is_governed = is_range(old, old_len) && mappings_find((uintptr_t)old, mapping);

    forget(old, old_len);
    if (flags & MREMAP_FIXED)
        forget(target, len);
    /* mremap takes one area only, and our advice may have parted it from its neighbour. */
    if (is_governed && !mapping->has_own_advice)
        KERNEL(madvise, old, old_len, MADV_NORMAL);
    return is_governed;
}

HOOK(void *, mremap, void *old, size_t old_len, size_t len, int flags, ...)
{
    struct mapping mapping;
    void *target = NULL;
    va_list arguments;

    va_start(arguments, flags);
    if (flags & (MREMAP_FIXED | MREMAP_DONTUNMAP))
        target = va_arg(arguments, void *);
    va_end(arguments);

    bool is_governed = before_remap(old, old_len, target, len, flags, &mapping);
    void *start = NEXT(mremap)(old, old_len, len, flags, target);
    /* A range that went beyond the mapping may hold anything. */
    if (is_governed && start != MAP_FAILED && end_of(old, old_len) <= mapping.end) {
        mapping.offset += (uintptr_t)old - mapping.start;
        mapping.advice = mapping.has_own_advice ? mapping.advice : ADVICE_NORMAL;
        govern(&mapping, start, len, __builtin_return_address(0));
    }
    return start;
}

/* ---- Rights and advice ---- */

static void before_protect(const void *start, size_t len, int prot)
{
    if (prot & PROT_EXEC) /* a debugger or a probe may store into code */
        forget(start, len);
    else if (prot & PROT_WRITE)
        mappings_make_writable((uintptr_t)start, end_of(start, len));
}

HOOK(int, mprotect, void *address, size_t len, int prot)
{
    before_protect(address, len, prot);
    return NEXT(mprotect)(address, len, prot);
}

HOOK(int, pkey_mprotect, void *address, size_t len, int prot, int pkey)
{
    before_protect(address, len, prot);
    return NEXT(pkey_mprotect)(address, len, prot, pkey);
}

static void before_advice(const void *start, size_t len, int advice)
{
    if (!is_range(start, len))
        return;
    switch (advice) {
    case MADV_NORMAL:
        mappings_note_advice((uintptr_t)start, end_of(start, len), ADVICE_NORMAL);
        break;
    case MADV_RANDOM:
        mappings_note_advice((uintptr_t)start, end_of(start, len), ADVICE_RANDOM);
        break;
    case MADV_SEQUENTIAL:
        mappings_note_advice((uintptr_t)start, end_of(start, len), ADVICE_SEQUENTIAL);
        break;
    case MADV_DONTNEED:
        mappings_note_emptied((uintptr_t)start, end_of(start, len));
        break;
    case MADV_DONTFORK: /* in a child, the addresses would be free for anything */
        forget(start, len);
        break;
    default:
        break;
    }
}

HOOK(int, madvise, void *address, size_t len, int advice)
{
    before_advice(address, len, advice);
    return NEXT(madvise)(address, len, advice);
}

HOOK(int, posix_madvise, void *address, size_t len, int advice)
{
    if (advice != POSIX_MADV_DONTNEED) /* which does nothing */
        before_advice(address, len, advice);
    return NEXT(posix_madvise)(address, len, advice);
}

/* The program wants everything in memory, and our tables would count against its limit. */
HOOK(int, mlockall, int flags)
{
    scanner_end();
    return NEXT(mlockall)(flags);
}

void before_memory_call(long number, const long arguments[6])
{
    void *start = pointer_of(arguments[0]);
    size_t len = (size_t)arguments[1];
    struct mapping unused;

    if (number == SYS_munmap || (number == SYS_mmap && (arguments[3] & MAP_FIXED)))
        forget(start, len);
    else if (number == SYS_mremap)
        before_remap(start, len, pointer_of(arguments[4]), (size_t)arguments[2], (int)arguments[3],
                     &unused);
    else if (number == SYS_mprotect || number == SYS_pkey_mprotect)
        before_protect(start, len, (int)arguments[2]);
    else if (number == SYS_madvise)
        before_advice(start, len, (int)arguments[2]);
}
