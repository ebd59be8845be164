/* The public calls on caches. */
#include "lib/checks.h"

int vmio_create(const char *options, vmio_cache **cache)
{
    struct options parsed;
    int error = check_given(cache, "the place for the cache")
                    ?: options_parse(&parsed, options, SCOPE_CACHE);

    return error ?: engine_create(&linux_system, &parsed, cache);
}

int vmio_sync(vmio_cache *cache)
{
    return check_cache(cache) ?: files_sync(&cache->files);
}

int vmio_destroy(vmio_cache *cache)
{
    int error = vmio_sync(cache);

    if (!error)
        engine_free(cache);
    return error;
}

static int find_name(const vmio_cache *cache, const char *name)
{
    int id = check_cache(cache);
    if (!id)
        id = check_given(name, "the name");
    if (!id)
        id = name_find(name);

    if (id >= 0 && id < OPTION_COUNT && names[id].scope != SCOPE_CACHE)
        return fail(-EINVAL, "%s is no option of a cache", names[id].text);
    return id;
}

int vmio_get(vmio_cache *cache, const char *name, uint64_t *value)
{
    int id = check_given(value, "the place for the value") ?: find_name(cache, name);

    if (id < 0)
        return id;
    if (names[id].unit == UNIT_CHOICE)
        return fail(-EINVAL, "%s is no number; use vmio_get_text", names[id].text);
    *value = engine_get(cache, (enum name_id)id);
    return 0;
}

int vmio_get_text(vmio_cache *cache, const char *name, char *buf, size_t size)
{
    int id = check_given(buf, "the buffer") ?: find_name(cache, name);

    return id < 0 ? id : engine_get_text(cache, (enum name_id)id, buf, size);
}

int vmio_set(vmio_cache *cache, const char *name, const char *value)
{
    int id = check_given(value, "the value") ?: find_name(cache, name);

    if (id == OPTION_TTL) /* each tree has its own */
        return fail(-EINVAL, "ttl cannot be changed while the cache runs");
    return id < 0 ? id : engine_set(cache, &(struct setting){(enum name_id)id, value}, 1);
}

const char *vmio_last_error(void)
{
    return last_error();
}

int vmio_failed_files(vmio_cache *cache, failure_report *report, void *context)
{
    return check_cache(cache) ?: files_report_failures(&cache->files, report, context);
}
