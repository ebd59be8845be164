/*
 * mapper SCENE FILE: does to a mapping of FILE what programs do, and checks every byte. FILE is
 * three times the budget, and ends in mid-page. A scene waits until the governor has dropped pages,
 * so it also hangs if the mapping is not governed.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define PAGE ((size_t)4096)
#define MIB ((size_t)1 << 20)
#define CAP (12 * MIB)
#define THREADS 4
#define READ_WRITE (PROT_READ | PROT_WRITE)

#define CHECK(condition) check(condition, __LINE__, #condition)

static const char *path;
static int fd;
static size_t size;
static char *expected, *bytes, *probe;
static __thread volatile char large_thread_data[250 * 1024]; /* nearly a whole stack of vmio's */

static void check(bool holds, int line, const char *text)
{
    if (holds)
        return;
    fprintf(stderr, "line %d: %s (%s)\n", line, text, strerror(errno));
    _exit(EXIT_FAILURE);
}

/* As a runtime of its own would, past every function of the C library. */
static long bare_call(long number, long a, long b, long c, long d, long e, long f)
{
#ifdef __x86_64__
    register long r10 __asm__("r10") = d;
    register long r8 __asm__("r8") = e;
    register long r9 __asm__("r9") = f;

    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
#else
    return syscall(number, a, b, c, d, e, f);
#endif
}

static bool is_right(size_t offset, size_t len)
{
    return memcmp(bytes + offset, expected + offset, len) == 0;
}

static void map(int prot, int flags)
{
    bytes = mmap(NULL, size, prot, flags, fd, 0);
    CHECK(bytes != MAP_FAILED);
}

static size_t resident_bytes(void)
{
    static unsigned char states[1 << 16];
    size_t count = 0;

    CHECK(mincore(probe, size, states) == 0);
    for (size_t i = 0; i < size / PAGE; i++)
        count += states[i] & 1;
    return count * PAGE;
}

static void await_drops(void)
{
    while (resident_bytes() > CAP)
        usleep(1000);
}

static void read_all(void)
{
    CHECK(is_right(0, size));
    await_drops();
}

/* Has the governor order the end of the file unmapped, by using the middle, which is not kept. */
static void evict_the_end(void)
{
    static char buffer[MIB];

    for (size_t offset = 12 * MIB; offset < 20 * MIB; offset += MIB)
        CHECK(pread(fd, buffer, MIB, (off_t)offset) == MIB);
    await_drops();
    usleep(30000);
}

static int status_of(pid_t child)
{
    int status;

    CHECK(waitpid(child, &status, 0) == child);
    return status;
}

static void store_all_over(void)
{
    for (int round = 0; round < 3; round++) {
        for (size_t offset = (size_t)round * PAGE; offset < size; offset += 37 * PAGE)
            bytes[offset] = ++expected[offset];
        CHECK(is_right(0, size));
    }
}

/* ---- Stores ---- */

static void plain(void)
{
    map(PROT_READ, MAP_SHARED);
    CHECK(is_right(0, size));
}

static void read_twice(void)
{
    map(PROT_READ, MAP_SHARED);
    read_all();
    read_all();
}

static void private_stores(void)
{
    map(READ_WRITE, MAP_PRIVATE);
    read_all();
    store_all_over();
    evict_the_end();
    CHECK(is_right(0, size));
}

static void shared_stores(void)
{
    fd = open(path, O_RDWR);
    map(READ_WRITE, MAP_SHARED);
    read_all();
    store_all_over();
    CHECK(munmap(bytes, size) == 0);
    map(PROT_READ, MAP_PRIVATE);
    CHECK(is_right(0, size));
}

static void store_after(int (*protect)(void *, size_t, int))
{
    map(PROT_READ, MAP_PRIVATE);
    read_all();
    CHECK(protect(bytes, size, READ_WRITE) == 0);
    store_all_over();
    CHECK(protect(bytes, size, PROT_READ) == 0);
    evict_the_end();
    CHECK(is_right(0, size));
}

static int protect_by_number(void *start, size_t len, int prot)
{
    return (int)syscall(SYS_mprotect, start, len, prot);
}

static void made_writable(void)
{
    store_after(mprotect);
}

static void made_writable_by_number(void)
{
    store_after(protect_by_number);
}

static int protect_unseen(void *start, size_t len, int prot)
{
    return (int)bare_call(SYS_mprotect, (long)start, (long)len, prot, 0, 0, 0);
}

/* As ctypes does it. */
static void made_writable_unseen(void)
{
    map(PROT_READ, MAP_PRIVATE);
    read_all();
    CHECK(protect_unseen(bytes, size, READ_WRITE) == 0);
    evict_the_end();
    store_all_over();
    CHECK(is_right(0, size));
}

/* As a debugger does. */
static void stored_by_force(void)
{
    int memory = open("/proc/self/mem", O_RDWR);

    map(PROT_READ, MAP_PRIVATE);
    read_all();
    usleep(30000);
    expected[size - 1]++;
    CHECK(pwrite(memory, &expected[size - 1], 1, (off_t)(bytes + size - 1)) == 1);
    evict_the_end();
    CHECK(is_right(0, size));
}

/* ---- Other memory at the same addresses ---- */

static void fill_and_keep(void)
{
    memcpy(bytes + 20 * MIB, expected + 20 * MIB, size - 20 * MIB);
    evict_the_end();
    CHECK(is_right(0, size));
}

static void replace_the_end(long (*call)(long, long, long, long, long, long, long))
{
    map(PROT_READ, MAP_SHARED);
    read_all();
    usleep(30000);
    CHECK(call(SYS_mmap, (long)(bytes + 20 * MIB), (long)(size - 20 * MIB), READ_WRITE,
               MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == (long)(bytes + 20 * MIB));
    fill_and_keep();
}

static long call_by_number(long number, long a, long b, long c, long d, long e, long f)
{
    return syscall(number, a, b, c, d, e, f);
}

static void replaced_by_number(void)
{
    replace_the_end(call_by_number);
}

static void replaced_unseen(void)
{
    replace_the_end(bare_call);
}

static void replaced_in_a_race(void)
{
    map(PROT_READ, MAP_SHARED);
    for (int round = 0; round < 40; round++) {
        size_t offset = (size_t)(10 + round % 14) * MIB;
        CHECK(is_right(offset - 2 * MIB, 3 * MIB));
        CHECK(mmap(bytes + offset, MIB, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
                   0) != MAP_FAILED);
        memcpy(bytes + offset, expected + offset, MIB);
        CHECK(is_right(0, offset + MIB));
        CHECK(mmap(bytes + offset, MIB, PROT_READ, MAP_SHARED | MAP_FIXED, fd, (off_t)offset) !=
              MAP_FAILED);
    }
    read_all();
}

static void unmapping_parts(void)
{
    map(PROT_READ, MAP_SHARED);
    CHECK(munmap(bytes, PAGE) == 0 && munmap(bytes + 3 * MIB, 5 * PAGE) == 0);
    CHECK(munmap(bytes + PAGE, 0) == -1 && errno == EINVAL && munmap(bytes + PAGE + 1, size) == -1);
    CHECK(is_right(PAGE, 3 * MIB - PAGE) &&
          is_right(3 * MIB + 5 * PAGE, size - 3 * MIB - 5 * PAGE));
    await_drops();
}

static void remapped(void)
{
    bytes = mmap(NULL, 5 * MIB, PROT_READ, MAP_SHARED, fd, 0);
    CHECK(is_right(0, 5 * MIB));
    bytes = mremap(bytes, 5 * MIB, size, MREMAP_MAYMOVE);
    CHECK(bytes != MAP_FAILED);
    read_all();
}

static void not_inherited(void)
{
    map(PROT_READ, MAP_SHARED);
    read_all();
    CHECK(madvise(bytes + 20 * MIB, size - 20 * MIB, MADV_DONTFORK) == 0);
    pid_t child = fork();
    if (child == 0) {
        CHECK(mmap(bytes + 20 * MIB, size - 20 * MIB, READ_WRITE,
                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0) != MAP_FAILED);
        memcpy(bytes + 20 * MIB, expected + 20 * MIB, size - 20 * MIB);
        usleep(100000);
        _exit(!is_right(0, size));
    }
    CHECK(status_of(child) == 0);
}

/* ---- Processes and threads ---- */

static atomic_bool readers_may_stop;

static void *read_at_random(void *start)
{
    size_t offset = (size_t)((char *)start - bytes);

    for (int i = 0; i < 100 || !readers_may_stop; i++) {
        offset = (offset * 48271 + 1) % (size - MIB);
        char *own = mmap(NULL, MIB, PROT_READ, MAP_PRIVATE, fd, (off_t)(offset / PAGE * PAGE));
        CHECK(is_right(offset, 100) && own[offset % PAGE] == expected[offset] &&
              munmap(own, MIB) == 0);
    }
    return NULL;
}

static void threads_and_forks(void)
{
    pthread_t threads[THREADS];

    map(PROT_READ, MAP_PRIVATE);
    for (size_t i = 0; i < THREADS; i++)
        CHECK(pthread_create(&threads[i], NULL, read_at_random, bytes + i) == 0);
    for (int round = 0; round < 10; round++) {
        pid_t child = round % 2 ? fork() : _Fork();
        if (child == 0)
            _exit(!is_right((size_t)round * MIB, 4 * MIB) || munmap(bytes, size));
        CHECK(status_of(child) == 0);
    }
    readers_may_stop = true;
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}

static void protect_in_child(void)
{
    CHECK(!bytes || mprotect(bytes, size, READ_WRITE) == 0);
}

/* Before vmio's, as a library's would be. */
static void add_fork_handler(int argc, char **argv, char **environment)
{
    if (argc > 1 && strcmp(argv[1], "made_writable_by_a_fork_handler") == 0)
        pthread_atfork(NULL, NULL, protect_in_child);
}
__attribute__((section(".preinit_array"), used)) static __typeof__(&add_fork_handler) early =
    add_fork_handler;

/* The child must not trust its table, and so has no scanner: unshare works past the hooks. */
static void made_writable_by_a_fork_handler(void)
{
    map(PROT_READ, MAP_PRIVATE);
    pid_t child = fork();
    if (child == 0) {
        store_all_over();
        _exit(bare_call(SYS_unshare, CLONE_THREAD, 0, 0, 0, 0, 0) != 0);
    }
    CHECK(status_of(child) == 0);
}

static void read_by_a_child(void)
{
    map(PROT_READ, MAP_SHARED);
    pid_t child = fork();
    if (child == 0) {
        read_all();
        _exit(EXIT_SUCCESS);
    }
    CHECK(status_of(child) == 0);
}

static void map_a_page(int signal)
{
    munmap(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, fd, 0), PAGE);
}

static void mapped_by_a_handler(void)
{
    struct itimerval often = {{0, 500}, {0, 500}};

    CHECK(sigaction(SIGALRM, &(struct sigaction){.sa_handler = map_a_page}, NULL) == 0 &&
          setitimer(ITIMER_REAL, &often, NULL) == 0);
    for (int round = 0; round < 3000; round++)
        map_a_page(0);
}

static void closed_descriptors(void)
{
    map(PROT_READ, MAP_SHARED);
    CHECK(dup(fd) == fd + 1 && close_range(STDERR_FILENO + 1, ~0U, 0) == 0);
    read_all();
    CHECK(dup(STDERR_FILENO) == STDERR_FILENO + 1);
}

/* Only a process with one thread may do this. */
static void unshared(void)
{
    map(PROT_READ, MAP_SHARED);
    CHECK(unshare(CLONE_THREAD) == 0 && syscall(SYS_unshare, CLONE_THREAD) == 0);
    read_all();
}

/* The C library makes the second call in every thread, and aborts if their results differ. */
static void drops_privileges(void)
{
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[2] = {{1 << CAP_SETGID, 1 << CAP_SETGID}};

    plain();
    if (geteuid() == 0)
        CHECK(prctl(PR_SET_KEEPCAPS, 1) == 0 && setuid(61002) == 0 &&
              syscall(SYS_capset, &header, sets) == 0 && setgid(61002) == 0);
}

static void lowers_its_limits(void)
{
    struct rlimit limit = {100 * MIB, 100 * MIB};

    map(PROT_READ, MAP_SHARED);
    CHECK(setrlimit(RLIMIT_DATA, &limit) == 0 &&
          setrlimit(RLIMIT_AS, &(struct rlimit){140 * MIB, 140 * MIB}) == 0);
    CHECK(mmap(NULL, 50 * MIB, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
    read_all();
}

static void *map_again_and_again(void *unused)
{
    while (!readers_may_stop)
        CHECK(munmap(mmap(NULL, MIB, PROT_READ, MAP_SHARED, fd, 0), MIB) == 0);
    return NULL;
}

static void owns_its_descriptors(void)
{
    pthread_t thread;

    CHECK(pthread_create(&thread, NULL, map_again_and_again, NULL) == 0);
    for (int round = 0; round < 100000; round++)
        CHECK(dup(fd) == fd + 1 && close(fd + 1) == 0);
    readers_may_stop = true;
    pthread_join(thread, NULL);
}

static void exits_by_number(void)
{
    plain();
    syscall(SYS_exit, EXIT_SUCCESS);
}

static void last_thread_ends(void)
{
    plain();
    printf("flushed\n");
    pthread_exit(NULL);
}

static void sandboxed(void)
{
    int ends[2];
    char byte;

    plain();
    CHECK(pipe(ends) == 0 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) == 0);
    CHECK(write(ends[1], "x", 1) == 1 && read(ends[0], &byte, 1) == 1 && read(fd, &byte, 1) == 0);
    bare_call(SYS_exit, EXIT_SUCCESS, 0, 0, 0, 0, 0);
}

/* ---- Hints, locks and faults ---- */

static void populated(void)
{
    map(PROT_READ, MAP_SHARED | MAP_POPULATE);
    CHECK(resident_bytes() > 6 * MIB && resident_bytes() < size);
    read_all();
}

static void locked(void)
{
    map(PROT_READ, MAP_SHARED);
    read_all();
    CHECK(mlock(bytes + 23 * MIB, 16 * PAGE) == 0);
    for (int round = 0; round < 10; round++)
        evict_the_end();
    CHECK(is_right(0, size));
}

static void past_the_end(void)
{
    bytes = mmap(NULL, size + 2 * PAGE, PROT_READ, MAP_SHARED, fd, 0);
    CHECK(is_right(0, size) && bytes[size] == 0);
    printf("%d\n", bytes[size + PAGE]);
}

/* clang-format off */
#define SCENE(name) {#name, name}

static const struct scene {
    const char *name;
    void (*play)(void);
} scenes[] = {
    SCENE(plain), SCENE(read_twice), SCENE(private_stores), SCENE(shared_stores),
    SCENE(made_writable), SCENE(made_writable_by_number), SCENE(stored_by_force),
    SCENE(replaced_by_number), SCENE(replaced_unseen), SCENE(replaced_in_a_race),
    SCENE(unmapping_parts), SCENE(remapped), SCENE(not_inherited), SCENE(threads_and_forks),
    SCENE(read_by_a_child), SCENE(mapped_by_a_handler), SCENE(closed_descriptors), SCENE(unshared),
    SCENE(last_thread_ends), SCENE(sandboxed), SCENE(populated), SCENE(locked), SCENE(past_the_end),
    SCENE(made_writable_unseen), SCENE(drops_privileges), SCENE(lowers_its_limits),
    SCENE(owns_its_descriptors), SCENE(exits_by_number), SCENE(made_writable_by_a_fork_handler),
    {0},
};
/* clang-format on */

int main(int argc, char **argv)
{
    const struct scene *scene = scenes;

    CHECK(argc == 3);
    while (scene->name && strcmp(scene->name, argv[1]) != 0)
        scene++;
    path = argv[2];
    fd = open(path, O_RDONLY | O_CLOEXEC);
    CHECK(scene->name && fd >= 0);
    size = (size_t)lseek(fd, 0, SEEK_END);
    size_t whole_pages = (size / PAGE + 1) * PAGE;
    expected = aligned_alloc(PAGE, whole_pages);
    /* vmio hears of neither, and has no cached pages to adopt. */
    probe = (char *)bare_call(SYS_mmap, 0, (long)size, PROT_NONE, MAP_SHARED, fd, 0); /* NOLINT */
    long direct = bare_call(SYS_openat, AT_FDCWD, (long)path, O_RDONLY | O_DIRECT, 0, 0, 0);
    CHECK(bare_call(SYS_pread64, direct, (long)expected, (long)whole_pages, 0, 0, 0) == (long)size);
    bare_call(SYS_close, direct, 0, 0, 0, 0, 0);
    CHECK(posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED) == 0);
    large_thread_data[0] = 1;
    scene->play();
    return EXIT_SUCCESS;
}
