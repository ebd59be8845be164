#include "file/read/chain.h"

#define NEAR_PAGES 4096

static uint64_t pages_of(const struct chain_link *link)
{
    return link->pages.end - link->pages.first;
}

/*
 * A stream skips what is cached, and goes back for what was dropped. Two chains would then take
 * turns to move one download. But small scattered reads must not wait for each other.
 */
static bool follows(const struct depth *depth, const struct chain_link *link,
                    const struct chain_link *last)
{
    bool may_jump = depth->way != DEPTH_FULL && (link->is_ahead || last->is_ahead);
    uint64_t reach = may_jump ? NEAR_PAGES : 0;

    return last->descriptor == link->descriptor && link->pages.first + reach >= last->pages.end &&
           link->pages.first <= last->pages.end + reach;
}

static bool may_begin(const struct depth *depth, const struct chain_link *link)
{
    uint32_t room = depth_width(depth);

    if (depth->way == DEPTH_FULL)
        return true;
    /* Large ones may be left from before a test. */
    for (; link->before; link = link->before)
        if (--room == 0 || link->before->is_waiting ||
            max_u64(pages_of(link), pages_of(link->before)) > DEPTH_TEST_PAGES)
            return false;
    return true;
}

static void replace_last(struct chain_link **place, struct chain_link *link)
{
    link->next_last = *place ? (*place)->next_last : NULL;
    *place = link;
}

void chain_join(struct chains *chains, struct chain_link *link, uint64_t now_ns)
{
    struct chain_link **place = &chains->lasts;

    while (*place && !follows(&chains->depth, link, *place))
        place = &(*place)->next_last;
    link->before = *place;
    link->after = NULL;
    link->continues = link->before != NULL;
    link->is_waiting = !may_begin(&chains->depth, link);
    link->phase = chains->depth.phase;
    link->busy_since_ns = now_ns;
    if (link->before)
        link->before->after = link;
    replace_last(place, link);
}

static void unlink_from_chain(struct chains *chains, const struct chain_link *link)
{
    struct chain_link **place = &chains->lasts;

    if (link->before)
        link->before->after = link->after;
    if (link->after) {
        link->after->before = link->before;
        return;
    }
    while (*place != link)
        place = &(*place)->next_last;
    if (link->before)
        replace_last(place, link->before);
    else
        *place = link->next_last;
}

static void begin_waiting(const struct depth *depth, struct chain_link *link, uint64_t now_ns)
{
    for (; link; link = link->after) {
        if (!link->is_waiting)
            continue;
        if (!may_begin(depth, link))
            return;
        link->is_waiting = false;
        link->phase = depth->phase;
        link->busy_since_ns = now_ns;
        link->begin(link);
    }
}

void chain_leave(struct chains *chains, struct chain_link *link, uint64_t now_ns, bool has_failed)
{
    /* A chain's time is counted once, by the read that is at its front. */
    uint64_t busy_ns = link->before ? 0 : excess(now_ns, link->busy_since_ns);

    if (link->continues && !has_failed)
        depth_record(&chains->depth, link->phase, pages_of(link) * PAGE_BYTES, busy_ns);
    if (link->after && !link->before)
        link->after->busy_since_ns = now_ns;
    unlink_from_chain(chains, link);
    begin_waiting(&chains->depth, link->after, now_ns);
}
