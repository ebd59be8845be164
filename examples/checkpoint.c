/*
 * Counts the words on standard input in a hash table that lives in a file:  checkpoint TABLE
 *
 * The table is pinned, so a lookup never waits for the disk, and nosync, so the disk is written
 * only at the checkpoints. A crash between two of them loses the counts since the last.
 */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include <vmio.h>

#define SLOTS (1 << 18)
#define WORDS_PER_CHECKPOINT 1000000

struct slot {
    char word[24];
    uint64_t count;
};

#define TABLE_BYTES (SLOTS * sizeof(struct slot))

/* Returns the word's slot, or a free one, or NULL if the table is full. */
static struct slot *find(struct slot *table, const char *word)
{
    uint32_t hash = 0;

    for (const char *at = word; *at; at++)
        hash = hash * 31 + (unsigned char)*at;
    for (uint32_t probe = 0; probe < SLOTS; probe++) {
        struct slot *slot = &table[(hash + probe) % SLOTS];
        if (slot->count == 0 || strcmp(slot->word, word) == 0)
            return slot;
    }
    return NULL;
}

static int count_words(vmio_cache *cache, struct slot *table)
{
    struct slot next = {.count = 0};
    struct slot *slot = NULL;

    for (long words = 1; scanf("%23s", next.word) == 1 && (slot = find(table, next.word));
         words++) {
        next.count = slot->count + 1;
        *slot = next;
        if (words % WORDS_PER_CHECKPOINT == 0 && vmio_msync(cache, table, TABLE_BYTES))
            return -1;
    }
    if (slot)
        printf("\"%s\" has been seen %" PRIu64 " times\n", slot->word, slot->count);
    return vmio_msync(cache, table, TABLE_BYTES);
}

int main(int argc, char **argv)
{
    vmio_cache *cache;
    vmio_file *file;
    void *table;

    if (argc != 2) {
        fprintf(stderr, "usage: checkpoint TABLE <TEXT\n");
        return 2;
    }
    if (vmio_create("memory=32M", &cache) ||
        vmio_open(cache, argv[1], O_RDWR | O_CREAT, 0666, &file) ||
        vmio_ftruncate(file, TABLE_BYTES) || vmio_advise(file, 0, 0, VMIO_NOSYNC) ||
        vmio_pin(file, 0, 0) ||
        vmio_mmap(file, 0, TABLE_BYTES, PROT_READ | PROT_WRITE, 0, &table) ||
        count_words(cache, table) || vmio_destroy(cache)) {
        fprintf(stderr, "checkpoint: %s\n", vmio_last_error());
        return 1;
    }
    return 0;
}
