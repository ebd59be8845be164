/* file_heap FILE: a program whose allocator maps FILE, under its lock, at the first large request.
 */
#include <fcntl.h>
#include <pthread.h>
#include <stddef.h>
#include <sys/mman.h>

#define LARGE_BYTES ((size_t)1 << 20)
#define EXPORTED __attribute__((visibility("default")))

void *libc_calloc(size_t count, size_t size) __asm__("__libc_calloc");
EXPORTED void *own_calloc(size_t count, size_t size) __asm__("calloc");

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int heap_fd;

__attribute__((noinline)) void *own_calloc(size_t count, size_t size)
{
    pthread_mutex_lock(&lock);
    void *block = size == LARGE_BYTES
                      ? mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, heap_fd, 0)
                      : libc_calloc(count, size);
    pthread_mutex_unlock(&lock);
    return block;
}

int main(int argc, char **argv)
{
    heap_fd = open(argv[1], O_RDWR);
    return own_calloc(1, LARGE_BYTES) == MAP_FAILED;
}
