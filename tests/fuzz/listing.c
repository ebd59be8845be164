/* A page of a stored listing: whatever is taken from it is a sound entry, and is stored alike. */
#include "fuzz.h"

#include "meta/stored/format.h"

/* As meta/directory/extras.c walks them, with no checks. */
static void check_xattrs(const struct entry *entry)
{
    const char *at = entry->name + entry->name_len + entry->target_len;
    const char *end = at + entry->xattrs_len;

    while (at != end) {
        uint16_t len;
        at += strlen(at) + 1;
        memcpy(&len, at, sizeof len);
        at += sizeof len + len;
        assert(at <= end);
    }
}

static void check_entry(const struct stored_entry *stored)
{
    size_t len = (size_t)stored->name_len + stored->target_len + stored->xattrs_len;
    struct entry *entry = calloc(1, sizeof *entry + len);
    struct stored_page page = {0};

    entry->name_len = stored->name_len;
    entry->target_len = stored->target_len;
    entry->xattrs_len = stored->xattrs_len;
    memcpy(entry->name, stored->name, stored->name_len);
    stored_unpack(stored, entry);
    assert(entry->name_len && !memchr(entry->name, '/', entry->name_len));
    assert(len - entry->name_len <= ENTRY_MAX_EXTRA_BYTES);
    check_xattrs(entry);

    assert(stored_append(&page, entry, entry->flags, stored->block_size));
    const struct stored_entry *again = stored_next(&page, &(size_t){0});
    assert(again && again->flags == stored->flags && again->name_len == stored->name_len);
    assert(memcmp(again, stored, offsetof(struct stored_entry, target_len)) == 0);
    free(entry);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct stored_page *page = calloc(1, sizeof *page);

    memcpy(page, data, min_u64(size, sizeof *page));
    for (int is_first = 0; is_first <= (stored_header_of(page) != NULL); is_first++) {
        size_t offset = is_first ? sizeof(struct stored_header) : 0;
        for (const struct stored_entry *stored; (stored = stored_next(page, &offset));)
            check_entry(stored);
        assert(offset <= sizeof page->bytes);
    }
    free(page);
    return 0;
}
