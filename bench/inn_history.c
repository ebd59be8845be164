/*
 * inn-history fill|verify HISTORY UPDATES INSERTS
 *
 * Drives INN 2.7's history library, which is loaded at run time so that the build needs no INN.
 * An update touches only the mapped hash and index; an insert also appends to the text file.
 */
#include <dlfcn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>
#include <time.h>
#include <unistd.h>

#include "common.h"

#define WRITABLE_AND_MAPPED (1 | 16)
#define TOKEN_BYTES 18
#define UPDATES_PER_S 10000.0
#define UPDATES_IN_BURST 100

struct hash {
    char bytes[16];
};

static struct {
    bool (*innconf_read)(const char *path);
    void *(*HISopen)(const char *path, const char *method, int flags);
    bool (*HISclose)(void *history);
    bool (*HIScheck)(void *history, const char *id);
    bool (*HISwrite)(void *history, const char *id, time_t arrived, time_t posted, time_t expires,
                     const void *token);
    bool (*HISlookup)(void *history, const char *id, time_t *arrived, time_t *posted,
                      time_t *expires, void *token);
    struct hash (*HashMessageID)(const char *id);
    bool (*dbzfetch)(struct hash key, off_t *value);
    int (*dbzstore)(struct hash key, off_t value);
} inn;

struct times {
    double total_s, longest_s;
};

static void *find(const char *name)
{
    void *library = dlopen("libinnhist.so.3", RTLD_LAZY | RTLD_GLOBAL);
    void *symbol = library ? dlsym(library, name) : NULL;

    if (!symbol)
        die("%s", dlerror());
    return symbol;
}

#define LOAD(name) (*(void **)&inn.name = find(#name))

static const char *message_id(const char *kind, long number)
{
    static char id[64];

    snprintf(id, sizeof id, "<%ld@%s.test>", number, kind);
    return id;
}

static void add_time(struct times *times, double start_s)
{
    double seconds = now_s() - start_s;

    times->total_s += seconds;
    times->longest_s = seconds > times->longest_s ? seconds : times->longest_s;
}

static bool finds_update(long number, struct times *times)
{
    struct hash key = inn.HashMessageID(message_id("update", number));
    off_t value;
    double start_s = now_s();
    bool found = inn.dbzfetch(key, &value);

    add_time(times, start_s);
    return found && value == number;
}

/* Each update comes with a lookup that fails and one that succeeds. */
static void update(long count)
{
    struct times lookups = {0};
    struct times updates = {0};
    uint64_t random = 1;
    double first_s = now_s();

    for (long i = 0; i < count; i++) {
        double early_s = first_s + (double)i / UPDATES_PER_S - now_s();
        if (i % UPDATES_IN_BURST == 0 && early_s > 0)
            usleep((useconds_t)(early_s * 1e6));
        if (finds_update(i, &lookups))
            die("entry %ld is there too early", i);
        struct hash key = inn.HashMessageID(message_id("update", i));
        double start_s = now_s();
        int refusal = inn.dbzstore(key, i);
        add_time(&updates, start_s);
        if (refusal || !finds_update((long)random_below(&random, (uint64_t)i + 1), &lookups))
            die("an entry up to %ld is lost", i);
    }
    printf("lookup_s=%.9f longest_lookup_s=%.9f update_s=%.9f longest_update_s=%.9f ",
           lookups.total_s / 2 / (double)count, lookups.longest_s, updates.total_s / (double)count,
           updates.longest_s);
}

static void insert(void *history, long count)
{
    static const char token[TOKEN_BYTES];
    double start_s = now_s();

    for (long i = 0; i < count; i++) {
        const char *id = message_id("insert", i);
        if (inn.HIScheck(history, id) || !inn.HISwrite(history, id, i + 1, i + 1, 0, token))
            die("cannot insert %s", id);
    }
    printf("calls=%ld seconds=%.9f\n", count, now_s() - start_s);
}

static void verify(void *history, long updates, long inserts)
{
    long missing = 0;
    char token[TOKEN_BYTES];
    time_t arrived;

    for (long i = 0; i < updates; i++)
        missing += !finds_update(i, &(struct times){0});
    for (long i = 0; i < inserts; i++)
        missing += !inn.HISlookup(history, message_id("insert", i), &arrived, NULL, NULL, token) ||
                   arrived != i + 1;
    printf("missing=%ld\n", missing);
}

int main(int argc, char **argv)
{
    if (argc != 5)
        die("usage: inn-history fill|verify HISTORY UPDATES INSERTS");
    long updates = strtol(argv[3], NULL, 10);
    long inserts = strtol(argv[4], NULL, 10);

    LOAD(innconf_read);
    LOAD(HISopen);
    LOAD(HISclose);
    LOAD(HIScheck);
    LOAD(HISwrite);
    LOAD(HISlookup);
    LOAD(HashMessageID);
    LOAD(dbzfetch);
    LOAD(dbzstore);
    void *history =
        inn.innconf_read(NULL) ? inn.HISopen(argv[2], "hisv6", WRITABLE_AND_MAPPED) : NULL;
    if (!history)
        die("cannot open %s", argv[2]);
    if (strcmp(argv[1], "verify") == 0) {
        verify(history, updates, inserts);
    } else {
        update(updates);
        insert(history, inserts);
    }
    return inn.HISclose(history) ? EXIT_SUCCESS : EXIT_FAILURE;
}
