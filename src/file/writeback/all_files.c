/* Syncing all the files of a cache, and listing those that have failed. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "file/files.h"
#include "file/writeback/sweep.h"
#include "util/error.h"

int files_sync(struct files *files)
{
    struct list *all = &files->all_writes;
    char first_failure[512] = "";
    unsigned failures = 0;
    int error = 0;

    cache_lock(files->cache);
    /* All at once, so that the devices' queues are full while we wait for each file in turn. */
    list_for_each (struct writes, writes, all, all_link)
        if (writes->unwritten_pages && !writes->failed_pages)
            writeback_sweep_file(writes, SWEEP_ALL);
    list_for_each (struct device, device, &files->devices, link)
        writeback_pump(device);

    /* Newest first: files that are opened meanwhile join at the other end. */
    if (!list_is_empty(all))
        writes_get(CONTAINER_OF(all->prev, struct writes, all_link));
    for (struct list *link = all->prev; link != all;) {
        struct writes *writes = CONTAINER_OF(link, struct writes, all_link);
        if (writes_error(writes) && writes->file->handles == 0)
            file_drop_if_deleted(writes->file, writes->backing);
        bool has_work = !writes_are_settled(writes) || writes->unwritten_pages ||
                        writes->unsynced || writes->syncing || writes_error(writes);
        int file_error = has_work ? writes_sync(writes, ALL_PAGES, false) : 0;
        if (file_error && failures++ == 0) {
            error = file_error;
            snprintf(first_failure, sizeof first_failure, "%s", last_error());
        }
        link = link->prev;
        if (link != all)
            writes_get(CONTAINER_OF(link, struct writes, all_link));
        writes_put(writes);
    }
    if (files->tier)
        tier_flush(files->tier);
    cache_unlock(files->cache);
    if (failures > 1)
        return fail(error, "%u files failed; the first: %s", failures, first_failure);
    return error ? fail(error, "%s", first_failure) : 0;
}

struct failure {
    struct failure *next;
    int error;
    uint64_t unwritten_bytes;
    char path[];
};

/* A copy, so that the caller's report runs without the lock. */
static int list_failures(struct files *files, bool wants_all, struct failure **list)
{
    char path[PATH_MAX];

    list_for_each (struct writes, writes, &files->all_writes, all_link) {
        if (!writes_error(writes) && !(wants_all && writes->unwritten_pages))
            continue;
        files->cache->system->name(writes->backing->fd, path, sizeof path);
        struct failure *failure = malloc(sizeof *failure + strlen(path) + 1);
        if (!failure)
            return fail(-ENOMEM, "out of memory");
        *failure = (struct failure){*list, writes_error(writes) ?: -ETIMEDOUT,
                                    writes->unwritten_pages * PAGE_BYTES};
        memcpy(failure->path, path, strlen(path) + 1);
        *list = failure;
    }
    return 0;
}

static int report_files(struct files *files, bool wants_all, failure_report *report, void *context)
{
    struct failure *list = NULL;
    int count = 0;

    cache_lock(files->cache);
    int error = list_failures(files, wants_all, &list);
    cache_unlock(files->cache);
    for (; list; count++) {
        struct failure *failure = list;
        if (report && !error)
            report(context, failure->path, failure->error, failure->unwritten_bytes);
        list = failure->next;
        free(failure);
    }
    return error ? error : count;
}

int files_report_failures(struct files *files, failure_report *report, void *context)
{
    return report_files(files, false, report, context);
}

int files_report_unwritten(struct files *files, failure_report *report, void *context)
{
    return report_files(files, true, report, context);
}

bool files_are_being_written(struct files *files)
{
    cache_lock(files->cache);
    bool has_any = !list_is_empty(&files->all_writes);
    cache_unlock(files->cache);
    return has_any;
}
