#include "mount/mount.h"

#include "mount/daemon/daemon.h"

void mount_read_options(struct mount *mount)
{
    mount->checks_opens = engine_get(mount->engine, OPTION_OPEN_CHECK) == OPEN_CHECK_ON;
    mount->shows_xattrs = engine_get(mount->engine, OPTION_XATTR);
    mount->admits_others = engine_get(mount->engine, OPTION_ALLOW_OTHER);
}

void mount_follow_options(struct mount *mount)
{
    uint64_t ttl_ns = engine_get(mount->engine, OPTION_TTL) * NS_PER_MS;

    mount_lock(mount);
    if (ttl_ns != mount->ttl_ns)
        mount->next_poll_ns = 0;
    mount->ttl_ns = ttl_ns;
    mount_unlock(mount);
    tree_set_ttl(mount->tree, ttl_ns);
    housekeeping_wake();
}

void mount_sleep_until(struct mount *mount, const void *channel, uint64_t deadline_ns)
{
    engine_count(mount->engine, WAIT_LOCK, 1);
    sleep_on(&mount->sleep_queues, &linux_system, &mount->lock, channel, deadline_ns);
}

void mount_sleep(struct mount *mount, const void *channel)
{
    mount_sleep_until(mount, channel, NEVER);
}

void mount_wake(struct mount *mount, const void *channel)
{
    wake_sleepers(&mount->sleep_queues, &linux_system, channel);
}

void mount_sleep_lock(struct mount *mount, struct turns *turns)
{
    uint16_t own = turns->next++;

    while (turns->current != own)
        mount_sleep(mount, turns);
}

void mount_sleep_unlock(struct mount *mount, struct turns *turns)
{
    turns->current++;
    mount_wake(mount, turns);
}

void mount_await_owner(struct mount *mount, const struct turns *turns)
{
    uint16_t owner = turns->current;

    while (turns->current == owner && turns->next != owner)
        mount_sleep(mount, turns);
}
