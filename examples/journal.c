/*
 * Changes a record of a table under a write-ahead log. The table's page is held back until the log
 * is synced, so that no crash finds the change without its entry:  journal TABLE LOG SLOT TEXT
 */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>

#include <vmio.h>

#define RECORD_BYTES 128

static int update(vmio_file *table, vmio_file *log, long slot, const char *text)
{
    char record[RECORD_BYTES] = {0};
    char entry[2 * RECORD_BYTES];
    off_t offset = slot * RECORD_BYTES;

    snprintf(record, sizeof record, "%s", text);
    int entry_len = snprintf(entry, sizeof entry, "%ld %s\n", slot, record);

    return vmio_hold(table, offset, RECORD_BYTES) ||
           vmio_pwrite(table, record, RECORD_BYTES, offset) != RECORD_BYTES ||
           vmio_append(log, entry, (size_t)entry_len, NULL) != entry_len || vmio_fdatasync(log) ||
           vmio_unhold(table, offset, RECORD_BYTES);
}

int main(int argc, char **argv)
{
    vmio_cache *cache;
    vmio_file *table;
    vmio_file *log;

    if (argc != 5) {
        fprintf(stderr, "usage: journal TABLE LOG SLOT TEXT\n");
        return 2;
    }
    if (vmio_create("memory=16M", &cache) ||
        vmio_open(cache, argv[1], O_RDWR | O_CREAT, 0666, &table) ||
        vmio_open(cache, argv[2], O_WRONLY | O_CREAT, 0666, &log) ||
        update(table, log, strtol(argv[3], NULL, 10), argv[4]) || vmio_destroy(cache)) {
        fprintf(stderr, "journal: %s\n", vmio_last_error());
        return 1;
    }
    return 0;
}
