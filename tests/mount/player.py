"""Seeded random operations, for comparing two directories."""
import ctypes
import errno
import os
import random
import stat
import time

libc = ctypes.CDLL(None, use_errno=True)
UPLOAD_SECONDS = 0.02


def checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), "")


def summary(st):
    return st.st_mode, st.st_nlink, st.st_uid, 0 if stat.S_ISDIR(st.st_mode) else st.st_size


class Player:
    def __init__(self, root, seed, names="abcd"):
        self.root, self.random, self.names, self.fds = root, random.Random(seed), names, []
        self.trail = []  # for a report: each step's line here, its arguments and its outcome

    def path(self):
        depth = self.pick(1, 1, 1, 2, 2, 3)
        self.last_path = "/".join(self.random.choices(self.names, k=depth))
        return os.path.join(self.root, self.last_path)

    def pick(self, *choices):
        return self.random.choice(choices)

    def size(self):
        return self.random.randrange(self.pick(10, 5000, 200000))

    def open(self):
        flags = self.pick(os.O_RDONLY, os.O_WRONLY, os.O_RDWR, os.O_RDWR) | self.pick(
            0, os.O_CREAT, os.O_CREAT, os.O_CREAT | os.O_EXCL, os.O_TRUNC, os.O_APPEND)
        self.fds.append(os.open(self.path(), flags | os.O_NONBLOCK, 0o644))
        self.trail.append(f"{self.fds[-1]} is {self.last_path}, with flags {flags:o}")

    def by_name(self):
        a, b = self.path(), self.path()
        return self.pick(
            self.open, self.open, self.open, self.open,
            lambda: os.mkdir(a), lambda: os.rmdir(a), lambda: os.unlink(a), lambda: os.unlink(a),
            lambda: os.link(a, b, follow_symlinks=False),
            lambda: os.symlink(self.pick(*self.names), a), lambda: os.readlink(a),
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
            outcome = operation()
        except OSError as error:
            outcome = errno.errorcode[error.errno]
        arguments = [str(cell.cell_contents).removeprefix(f"{self.root}/")
                     for cell in operation.__closure__ or [] if cell.cell_contents is not self]
        self.trail.append(f"line {line}, {arguments}: {outcome!r:.60}")
        return line, outcome

    def close(self):
        while self.fds:
            os.close(self.fds.pop())


class PlainPlayer(Player):
    """Keeps to what any store can do. Some keep an open, deleted file under a hidden name."""

    def rename(self, a, b):
        """libfuse hides an open target first, and so loses it if the rename then fails."""
        if not os.path.exists(b) or (os.path.isfile(b) and os.path.isfile(a)
                                     and os.path.dirname(a) == os.path.dirname(b)):
            os.rename(a, b)

    def by_name(self):
        a, b = self.path(), self.path()
        return self.pick(
            self.open, self.open, self.open, self.open,
            lambda: os.mkdir(a), lambda: os.unlink(a), lambda: os.truncate(a, self.size()),
            *[lambda: self.rename(a, b)] * 2,
            lambda: os.path.isdir(a) or os.lstat(a).st_size,
            lambda: sorted(name for name in os.listdir(a) if not name.startswith(".")))

    def by_handle(self):
        fd, offset, size = self.pick(*self.fds), self.size(), self.size() + 1
        return self.pick(
            lambda: os.pwrite(fd, self.random.randbytes(size), offset),
            lambda: os.write(fd, self.random.randbytes(size)),
            lambda: os.pread(fd, size, offset), lambda: os.ftruncate(fd, size),
            lambda: stat.S_ISDIR(os.fstat(fd).st_mode) or os.fstat(fd).st_size,
            *[lambda: (self.fds.remove(fd), os.close(fd))] * 2)


class ObjectStorePlayer(PlainPlayer):
    """rclone uploads a file after its close, and loses track of it if it changes meanwhile."""

    def step(self):
        if len(self.fds) > 1:
            self.close()
            time.sleep(UPLOAD_SECONDS)
        line, outcome = super().step()
        if outcome in (None, (None, None)):
            time.sleep(UPLOAD_SECONDS)
        return line, outcome

    def rename(self, a, b):
        return os.path.exists(a), os.path.exists(b)


def contents(path):
    if path.is_dir():
        return {child.name: contents(child) for child in path.glob("[!.]*")}
    return path.read_bytes()


def describe(path):
    if path.is_symlink():
        content = os.readlink(path)
    elif path.is_dir():
        content = {child.name: describe(child) for child in path.iterdir()}
    else:
        content = path.read_bytes()
    return summary(path.lstat()), os.listxattr(path, follow_symlinks=False), content
