#include "model.h"

#include <stdlib.h>
#include <string.h>

#include "scheduler.h"

const uint8_t model_zeros[FILE_BYTES];

const uint8_t *model_fresh_bytes(void)
{
    static uint8_t noise[2 * FILE_BYTES];

    if (!noise[0])
        for (size_t i = 0; i < sizeof noise; i++)
            noise[i] = (uint8_t)(1 + mix64(i) % UINT8_MAX);
    return noise + sim_random(FILE_BYTES);
}

struct change *model_begin(struct model *model, struct change change)
{
    sim_check(model->begun == model->now && model->begun < MAX_CHANGES);
    model->log[model->begun] = change;
    return &model->log[model->begun++];
}

void model_commit(struct model *model)
{
    const struct change *change = &model->log[model->now++];

    memcpy(model->bytes + change->start, change->bytes + change->start,
           change->end - change->start);
    model->size = change->size;
}

void model_reset(struct model *model)
{
    for (size_t i = 0; i < model->begun; i++)
        if (model->log[i].owns_bytes)
            free((void *)model->log[i].bytes);
    model->begun = model->now = 0;
    model_begin(model, (struct change){0, FILE_BYTES, model_zeros});
    model_commit(model);
    for (size_t page = 0; page < FILE_PAGES; page++) {
        model->synced_at[page] = model->now;
        model->held_at[page] = NOT_HELD;
    }
}

void model_adopt(struct model *model, const uint8_t *bytes, uint64_t size)
{
    uint8_t *copy = calloc(1, FILE_BYTES);

    sim_check(copy);
    memcpy(copy, bytes, size);
    model_begin(model, (struct change){0, FILE_BYTES, copy, size, .owns_bytes = true});
    model_commit(model);
}

/*
 * How many bytes from offset on one change explains, looking back from the newest. A change before
 * since hides the older ones. Writes from until on do not count.
 */
static size_t explained(const struct model *model, const uint8_t *bytes, uint64_t offset,
                        size_t len, size_t since, size_t until)
{
    size_t best = 0;

    for (size_t i = model->begun; i-- > 0 && best < len;) {
        const struct change *change = &model->log[i];
        if (change->end <= offset || (change->is_write && i >= until))
            continue;
        if (change->start > offset) {
            len = i < since ? min_u64(len, change->start - offset) : len;
            continue;
        }
        size_t most = min_u64(len, change->end - offset);
        size_t same = memcmp(bytes, change->bytes + offset, most) ? 0 : most;
        while (same < most && bytes[same] == change->bytes[offset + same])
            same++;
        best = max_u64(best, same);
        if (i < since)
            break;
    }
    return best;
}

static void check(const struct model *model, const uint8_t *bytes, uint64_t offset, size_t len,
                  size_t since, size_t until)
{
    if (until == NOT_HELD && memcmp(bytes, model->bytes + offset, len) == 0)
        return;
    for (size_t done = 0, part; done < len; done += part) {
        part = explained(model, bytes + done, offset + done, len - done, since, until);
        if (part == 0)
            sim_fail("byte %lu (page %lu) is %d and should be %d, from change %zu of %zu on%s",
                     offset + done, page_of(offset + done), bytes[done],
                     model->bytes[offset + done], since, model->begun,
                     until == NOT_HELD ? "" : ", or it is held back");
    }
}

void model_check(const struct model *model, const uint8_t *bytes, uint64_t offset, size_t len,
                 size_t since)
{
    check(model, bytes, offset, len, since, NOT_HELD);
}

static void check_pages(const struct model *model, const uint8_t *bytes, uint64_t offset,
                        size_t len, bool heed_holds)
{
    for (size_t done = 0, part; done < len; done += part) {
        uint64_t page = page_of(offset + done);
        part = min_u64(len - done, (page + 1) * PAGE_BYTES - offset - done);
        check(model, bytes + done, offset + done, part, model->synced_at[page],
              heed_holds ? model->held_at[page] : NOT_HELD);
    }
}

void model_check_synced(const struct model *model, const uint8_t *bytes, uint64_t offset,
                        size_t len)
{
    check_pages(model, bytes, offset, len, false);
}

void model_check_stored(const struct model *model, const uint8_t *bytes, uint64_t offset,
                        size_t len)
{
    check_pages(model, bytes, offset, len, true);
}

struct size_bounds model_sizes(const struct model *model, size_t since)
{
    struct size_bounds bounds = {UINT64_MAX, 0};

    for (size_t i = since - 1; i < model->begun; i++) {
        bounds.least = min_u64(bounds.least, model->log[i].size);
        bounds.most = max_u64(bounds.most, model->log[i].size);
    }
    return bounds;
}
