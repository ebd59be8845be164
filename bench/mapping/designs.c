/*
 * map-designs copy|huge|minor MIB
 *
 * The processor's work to put pages into a mapping, touch them at random, and take them out, in
 * each of the ways that a cache could. There is no I/O and no fault: populating the memory that a
 * device would read into stands for the read.
 */
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "io/userfault.h"
#include "util/region.h"
#undef COUNT_OF
#include "common.h"

#define CHUNK_BYTES HUGE_PAGE_BYTES
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)
#define READ_WRITE (PROT_READ | PROT_WRITE)
#define TOUCHES 5000000

static int userfault, shared;
static char *mapping, *frames;

static char *reserve(size_t bytes, int flags, int fd, int advice)
{
    char *room = mmap(NULL, bytes + CHUNK_BYTES, PROT_NONE, ANONYMOUS, -1, 0);
    char *start = room + (CHUNK_BYTES - (uintptr_t)room % CHUNK_BYTES);

    if (room == MAP_FAILED || mmap(start, bytes, READ_WRITE, flags | MAP_FIXED, fd, 0) != start)
        die("cannot reserve addresses");
    madvise(start, bytes, advice);
    return start;
}

static void copy_small_pages(size_t offset)
{
    if (userfault_fill(userfault, mapping + offset, frames + offset, CHUNK_BYTES, false))
        die("UFFDIO_COPY failed");
    must(madvise(frames + offset, CHUNK_BYTES, MADV_DONTNEED), "madvise");
}

static void remap_huge_page(size_t offset)
{
    static char *aside;

    aside = aside ?: reserve(CHUNK_BYTES, ANONYMOUS, -1, MADV_HUGEPAGE);
    memcpy(aside, frames + offset, CHUNK_BYTES);
    if (mremap(aside, CHUNK_BYTES, CHUNK_BYTES, MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP,
               mapping + offset) == MAP_FAILED ||
        userfault_register(userfault, mapping + offset, CHUNK_BYTES, false))
        die("cannot move a huge page into place");
    must(madvise(frames + offset, CHUNK_BYTES, MADV_DONTNEED), "madvise");
}

static void continue_shared_pages(size_t offset)
{
    struct uffdio_continue request = {.range = {(uintptr_t)(mapping + offset), CHUNK_BYTES}};

    must(ioctl(userfault, UFFDIO_CONTINUE, &request), "UFFDIO_CONTINUE");
    /* Otherwise each page would have two page table entries, and count twice as resident. */
    must(madvise(frames + offset, CHUNK_BYTES, MADV_DONTNEED), "madvise");
}

static void prepare(size_t bytes, bool is_shared)
{
    bool covers_system_calls;

    userfault = userfault_open(&covers_system_calls);
    if (userfault < 0)
        die("userfaultfd: %s", strerror(-userfault));
    shared = is_shared ? (int)must(memfd_create("frames", 0), "memfd_create") : -1;
    if (is_shared)
        must(ftruncate(shared, (off_t)bytes), "ftruncate");
    int flags = is_shared ? MAP_SHARED : ANONYMOUS;
    frames = reserve(bytes, flags, shared, is_shared ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
    mapping = reserve(bytes, flags, shared, MADV_HUGEPAGE);

    struct uffdio_register request = {.range = {(uintptr_t)mapping, bytes},
                                      .mode = is_shared ? UFFDIO_REGISTER_MODE_MINOR
                                                        : UFFDIO_REGISTER_MODE_MISSING};
    must(ioctl(userfault, UFFDIO_REGISTER, &request), "UFFDIO_REGISTER");
}

int main(int argc, char **argv)
{
    size_t bytes = argc == 3 ? strtoul(argv[2], NULL, 10) * MIB : 0;
    if (bytes == 0 || bytes % CHUNK_BYTES)
        die("usage: map-designs copy|huge|minor MIB");
    void (*fill)(size_t) = strcmp(argv[1], "copy") == 0   ? copy_small_pages
                           : strcmp(argv[1], "huge") == 0 ? remap_huge_page
                                                          : continue_shared_pages;
    prepare(bytes, fill == continue_shared_pages);

    double start = now_s();
    for (size_t offset = 0; offset < bytes; offset += CHUNK_BYTES) {
        must(madvise(frames + offset, CHUNK_BYTES, MADV_POPULATE_WRITE), "madvise");
        fill(offset);
    }
    double filled = now_s();
    for (uint64_t i = 0, state = 1; i < TOUCHES; i++)
        (void)((volatile char *)mapping)[random_below(&state, bytes)];
    double touched = now_s();
    for (size_t offset = 0; offset < bytes; offset += CHUNK_BYTES)
        must(madvise(mapping + offset, CHUNK_BYTES, shared < 0 ? MADV_DONTNEED : MADV_REMOVE),
             "madvise");
    printf("fill_s=%.6f touch_s=%.12f evict_s=%.6f\n", filled - start, (touched - filled) / TOUCHES,
           now_s() - touched);
    return EXIT_SUCCESS;
}
