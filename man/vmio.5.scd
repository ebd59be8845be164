vmio(5)

# NAME

vmio - options, counters, rules and mounts at boot

# DESCRIPTION

vmio caches the files of a directory, the _source_, within an amount of memory,
the _budget_. Below, a _backing_ read, write or call is one that vmio makes to the
source.

*vmio mount -o*, *vmio run -o*, *vmio ctl* and *vmio_create*() take the same
options, as in _memory=4G,dirty.age=10s_. Sizes take K, M, G and T, which are powers of 1024.
Durations take ms, s, m, h and d, as in _1h30m_, and a bare number is seconds. A switch is _on_ or
_off_, and its bare name turns it on. A backslash escapes a comma.

# OPTIONS

@OPTIONS@

*fsname*
	the name that *df*(1) shows in place of the source; only after *-o* or in fstab

# THE CONFIGURATION FILE

The option *config* names a file with a mount's options, in the section *[vmio]*, and
its rules, in the others. *-o* overrides the file's options. A relative path among them
starts at the file's directory.

```
[vmio]
memory = 4G
allow_other
```

SIGHUP to the daemon, or setting *config* again, reloads the file. If it has an error,
nothing changes. An option that was taken out returns to its default, and a fixed one
keeps its value.

# COHERENCE

The option *coherence* says when a mount sees a change that was made directly in
the source. _auto_ chooses _watch_ for local file systems, and _ttl_ for network
and FUSE file systems.

_watch_
	Within a second, through inotify, and whenever the file is opened.

_ttl_
	Whenever the file is opened, and otherwise within *ttl*. The source's own
	cache of attributes adds to that time. Every close writes the file's data.

_exclusive_
	Not reliably. Use it only if nothing else changes the source, since vmio may
	overwrite such changes.

With *open.check=off*, which is the default under _exclusive_, opening a cached file
for reading does not ask the source, and so sees no change. A read that then finds
another version in the source gives ESTALE. With *ttl=forever* nothing
expires. *vmio refresh* asks the source again about a file or a tree.

# COUNTERS

*vmio stat*, *vmio ctl* and *vmio_get*() read these.

@COUNTERS@

# RULES

Rules give settings to the paths of a mount. They are sections of the configuration file:

```
[db/*.index]
pin = yes

[videos and backups]
path = /srv/data/video
path = *.tar
noreuse = yes
```

A section applies to its *path* lines. If it has none, its name is the path. Where
two sections disagree, the later one wins.

A path is a shell pattern, and one that matches a directory covers everything
below it. A path without a slash matches a name at any depth, and _._ matches
everything. A path with a slash starts at the root of the mount, or with the full
path of the source or of the mount point. _\*.{nfo,jpg}_ stands for both choices.

*vmio rules* shows what each section matches, and which settings a path gets.

*ignore-case*
	The section's paths match whatever their letter case.

*pin*
	vmio loads the files, and never evicts them.

*nosync*
	vmio writes the data only at a sync, at the unmount, or when it can evict
	nothing else.

*write-through*
	Each write reaches the source before it returns, but is not synced.

*random*, *sequential*
	vmio does not read ahead, or reads ahead fully from the first read on.

*noreuse*
	The files' pages are evicted first.

*warm*
	vmio loads the files into free memory, at the mount and at each reload.

*tier* = *keep* | *never*
	vmio fetches the files into the tier and never evicts them there, or never
	stores them there.

*head* = _SIZE_, *tail* = _SIZE_
	The section's *pin*, *warm* and *tier* = *keep* apply only to so many bytes at the start or
	the end of each file.

*keep*
	Names and attributes stay cached, in up to about a third of the budget.

*fastmap*, *commit* = _DURATION_
	vmio keeps the file in shared memory, which the kernel maps directly. It
	writes the changes at fsync, *vmio sync*, the unmount and every _DURATION_,
	but not at msync. This needs root and Linux 6.9.

# FSTAB

```
/srv/data /mnt/data fuse.vmio memory=4G,allow_other,nofail 0 0
```

Without *allow_other*, only the user who mounted can enter. *ro*, *noexec*,
*nosuid*, *nodev*, *sync*, *dirsync*, *noauto*, *nofail*, *user*, *\_netdev* and
*x-systemd.\** have their usual meaning. The atime options are accepted; reading
never updates atime. *remount* is refused: use *vmio ctl*. If the source's disk may
be missing, add *source.mounted*, so that writes cannot land on the disk below.

*mount*(8) ignores the user's PATH, and finds vmio only in the system's directories,
such as _/usr/bin_ and _/usr/local/bin_.

systemd mounts the source's file system before vmio, and unmounts it afterwards.
With *\_netdev* you must tell it to: add *x-systemd.requires-mounts-for=*_SOURCE_.
systemd gives an unmount 90 seconds. If writing may take longer, add
*x-systemd.mount-timeout=25min*.

# SYSTEMD

The instance of _vmio@.service_ is the source, as *systemd-escape --path* writes
it. This caches _/srv/data_ in place, for all users:

```
systemctl enable --now vmio@srv-data
```

_/etc/vmio/srv-data.conf_ may give another mount point, and options:

```
MOUNTPOINT=/mnt/data
OPTIONS=memory=4G,state=/var/cache/srv-data.vmio
```

*systemctl reload* sends the daemon SIGHUP. When the unit stops, the daemon has up to 25 minutes to write everything.
Give a service that uses the mount *Requires=* and *After=* on the unit.

# SEE ALSO

*vmio*(1), *libvmio*(3), *fstab*(5), *systemd.mount*(5)
