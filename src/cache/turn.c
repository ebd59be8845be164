#include "cache/turn.h"

bool turn_is_over(struct turn *turn)
{
    const struct cache *cache = turn->cache;

    if (++turn->steps < cache->turn_steps)
        return false;
    uint64_t now_ns = cache->system->monotonic_ns();
    turn->steps = 0;
    if (!turn->end_ns)
        turn->end_ns = now_ns + cache->turn_ns;
    return now_ns >= turn->end_ns;
}

void turn_pass(struct turn *turn)
{
    struct cache *cache = turn->cache;

    cache_sleep_until(cache, turn, WAIT_LOCK, cache->system->monotonic_ns() + TURN_PAUSE_NS);
    *turn = (struct turn){cache};
}

void turn_step(struct turn *turn)
{
    if (turn_is_over(turn))
        turn_pass(turn);
}
