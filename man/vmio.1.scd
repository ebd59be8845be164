vmio(1)

# NAME

vmio - a page cache that its user controls

# SYNOPSIS

*vmio* _COMMAND_ [_ARGUMENT_...]++
*vmio* --help | --version++
*mount -t fuse.vmio* _SOURCE_ _MOUNTPOINT_ [-o _OPTION_,...]

# DESCRIPTION

vmio caches file data, listings and attributes within an amount of memory that
you choose, the _budget_. You can tell it what to keep and when to write.

*vmio mount* shows a directory, the _source_, at a mount point, where a daemon
serves it through the cache. The source stays an ordinary directory tree. The
mount point may be the source itself, but must not lie below it. An ordinary user
can mount. Only that user and root can give the mount commands, and they must be
in the daemon's network namespace. With the option *stat.public*, other users can
read its counters.

*vmio run* needs no mount. It starts a job, and decides what the kernel's own
cache keeps of the files that *--data* names. *vmio stat*, *top* and *ctl* reach a job
that has a *--name* as @_NAME_, in place of a mount point.

Data that the daemon has not yet written to the source is lost if the daemon is
killed. *sync*(2) does not reach a FUSE mount: use *fsync*(2) or *vmio sync*.

*vmio*(5) describes the options, the counters, the rules, fstab and the systemd
unit.

# COMMANDS

@COMMANDS@

# UNMOUNTING

*vmio umount*, *umount*(8) and SIGTERM to the daemon all write and sync
everything. If something cannot be written, the mount stays, and keeps that data.
If the source is full, make room, delete the file, or give the data up with
*vmio discard*. If it is gone or broken, copy the files out of the mount with *cp*(1).

*vmio umount --force* writes what it can, and names the files whose data is lost.
It stops waiting when the source has made no progress for 5 seconds, or for 30 if
the source is a local disk.

*umount*(8) waits for the data through the helper _/sbin/umount.fuse.vmio_. It
does not wait with *-l*, *-f*, *-i* or *-N*, nor from another network namespace,
and neither does *fusermount3 -u*. The daemon then writes after the unmount, and
retries every 30 seconds until it succeeds or gets SIGTERM.

# EXAMPLE

Read a 200 MiB file through a cache of 160 MiB, and count the disk reads:

```
$ vmio mount /srv/data /mnt/data -o memory=160M,front=off
$ cksum /mnt/data/model.bin
137056728 209715200 /mnt/data/model.bin
$ vmio ctl /mnt/data io.read_bytes
io.read_bytes = 209715200
$ vmio umount /mnt/data
```

# LOGGING

A daemon in the background logs to syslog as _vmio_, with the facility _daemon_:
its start, its end, reloads, and what it cannot write. With *-f*, warnings and errors go
to standard error. The option *log* names a file to use in place of syslog.

# SIGNALS

SIGTERM and SIGINT make the daemon write everything and unmount. SIGHUP makes it
open its log file again, and reload its configuration file.

# EXIT STATUS

0 for success, 1 for a failure and 2 for a wrong command line. *vmio run* has the
status of its program, or 126 or 127 if that could not be run.

# SEE ALSO

*vmio*(5), *libvmio*(3), *mount.fuse3*(8)
