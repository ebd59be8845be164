#include "mount/mount.h"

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

void mount_sleep_lock(struct mount *mount, bool *taken)
{
    while (*taken)
        mount_sleep(mount, taken);
    *taken = true;
}

void mount_sleep_unlock(struct mount *mount, bool *taken)
{
    *taken = false;
    mount_wake(mount, taken);
}
