"""Seeded random operations must have the same outcome in the mount as in a plain directory."""
import ctypes
import errno
import os
import random
import stat

import pytest

STEPS = 1200
libc = ctypes.CDLL(None, use_errno=True)


def checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), "")


def summary(st):
    return st.st_mode, st.st_nlink, st.st_uid, 0 if stat.S_ISDIR(st.st_mode) else st.st_size


class Player:
    def __init__(self, root, seed):
        self.root, self.random, self.fds = root, random.Random(seed), []

    def path(self):
        return os.path.join(self.root, *self.random.choices("abcd", k=self.pick(1, 1, 1, 2, 2, 3)))

    def pick(self, *choices):
        return self.random.choice(choices)

    def size(self):
        return self.random.randrange(self.pick(10, 5000, 200000))

    def open(self):
        flags = self.pick(os.O_RDONLY, os.O_WRONLY, os.O_RDWR, os.O_RDWR) | self.pick(
            0, os.O_CREAT, os.O_CREAT, os.O_CREAT | os.O_EXCL, os.O_TRUNC, os.O_APPEND)
        self.fds.append(os.open(self.path(), flags | os.O_NONBLOCK, 0o644))

    def by_name(self):
        a, b = self.path(), self.path()
        return self.pick(
            self.open, self.open, self.open, self.open,
            lambda: os.mkdir(a), lambda: os.rmdir(a), lambda: os.unlink(a), lambda: os.unlink(a),
            lambda: os.link(a, b, follow_symlinks=False),
            lambda: os.symlink(self.pick(*"abcd"), a), lambda: os.readlink(a),
            lambda: checked(libc.renameat2(-100, a.encode(), -100, b.encode(),
                                           self.pick(0, 0, 1, 2))),
            lambda: summary(os.lstat(a)), lambda: sorted(os.listdir(a)),
            lambda: os.truncate(a, self.size()),
            lambda: os.chmod(a, self.pick(0o755, 0o4755, 0o700)),
            lambda: os.chown(a, self.pick(0, 7), -1, follow_symlinks=False),
            lambda: (os.utime(a, (5, self.size())), os.stat(a).st_mtime),
            lambda: os.setxattr(a, "user.k", b"v" * self.pick(0, 9, 900), self.pick(0, 1, 2)),
            lambda: os.getxattr(a, "user.k"), lambda: os.removexattr(a, "user.k"))

    def by_handle(self):
        fd, other, offset, size = self.pick(*self.fds), self.pick(*self.fds), self.size(), \
            self.size() + 1
        return self.pick(
            lambda: os.pwrite(fd, self.random.randbytes(size), offset),
            lambda: os.write(fd, self.random.randbytes(size)),
            lambda: os.pread(fd, size, offset), lambda: os.ftruncate(fd, size),
            lambda: summary(os.fstat(fd)), lambda: os.listxattr(fd),
            lambda: checked(libc.fallocate(fd, self.pick(0, 1, 3, 16), ctypes.c_long(offset),
                                           ctypes.c_long(size))),
            lambda: os.copy_file_range(fd, other, size, offset, self.size()),
            lambda: os.fsync(fd) if size % 4 == 0 else None,
            *[lambda: (self.fds.remove(fd), os.close(fd))] * 2)

    def step(self):
        operation = self.by_handle() if self.fds and self.pick(0, 0, 1) else self.by_name()
        line = operation.__code__.co_firstlineno
        try:
            return line, operation()
        except OSError as error:
            return line, errno.errorcode[error.errno]

    def close(self):
        while self.fds:
            os.close(self.fds.pop())


def describe(path):
    if path.is_symlink():
        content = os.readlink(path)
    elif path.is_dir():
        content = {child.name: describe(child) for child in path.iterdir()}
    else:
        content = path.read_bytes()
    return summary(path.lstat()), os.listxattr(path, follow_symlinks=False), content


@pytest.mark.parametrize("seed", range(int(os.environ.get("VMIO_SEEDS", 3))))
def test_random_operations(mount, mode, new_directory, cleanup, seed):
    mounted, plain = mount(mode + ",memory=2M"), new_directory()
    actual, expected = Player(mounted.path, seed), Player(plain, seed)
    for player in actual, expected:
        cleanup.callback(player.close)
    for step in range(STEPS):
        assert actual.step() == expected.step(), f"step {step}"
    actual.close()
    assert describe(mounted.path) == describe(plain)
    mounted.umount()
    assert describe(mounted.source) == describe(plain)
