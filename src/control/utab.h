/*
 * Makes umount(8) run our helper, which waits for the data. The kernel tells a FUSE daemon of an
 * unmount only afterwards, unless it has a block device.
 *
 * For root and an absolute path, umount takes the type from statfs, which has no subtype, unless
 * libmount's utab has an entry for that path. So root's mounts leave a marker there. Other users
 * cannot, and their umount needs none.
 */
#pragma once

void utab_add_marker(const char *mountpoint);

/* For whoever unmounts. Also removes what mount(8) recorded after the marker. */
void utab_remove_marker(const char *mountpoint);
