"""With allow_other, each user has the rights that the source gives."""
import errno
import os
import struct
import shutil
from pathlib import Path

import pytest

from harness import GROUP, MIB, OTHER_USER, USER, eventually, run, sh
from holder import Holder


def python(place, code, **options):
    return run("/usr/bin/python3", "-Sc", "import os\n" + code, cwd=place.path, **options).stdout


def test_a_file_created_read_only_takes_writes(place):
    python(place, "os.write(os.open('f', os.O_CREAT | os.O_WRONLY, 0o444), b'data')", user=USER)
    place.sync()
    assert sh(place.source, "stat -c '%a %u %g' f; cat f") == f"444 {USER} {USER}\ndata"


def test_xattrs_neither_open_nor_follow(place):
    assert python(place, "open('f', 'w'); os.setxattr('f', 'user.k', b'v'); os.chmod('f', 0)\n"
                  "os.symlink('none', 'l')\n"
                  "print(os.listxattr('f'), os.listxattr('l', follow_symlinks=False))",
                  user=USER) == "['user.k'] []\n"


@pytest.mark.parametrize("user", [USER, OTHER_USER])
def test_a_change_of_contents_clears_setuid(place, user):
    sh(place.path, "for f in a b c d; do echo x >$f; chmod 6777 $f; done", user=USER)
    sh(place.path, "echo x >>a; : >b; truncate -s 1 c; fallocate -l 9000 d", user=user)
    assert sh(place.path, "stat -c %a a b c d").split() == ["777"] * 4
    place.sync()
    assert sh(place.source, "stat -c %a a b c d").split() == ["777"] * 4


@pytest.mark.parametrize("is_new", [False, True])
def test_a_write_takes_capabilities_off(place, is_new):
    path = place.path / "f"
    may_use_raw_sockets = struct.pack("<5I", 0x02000001, 1 << 13, 0, 0, 0)
    if not is_new:
        path.write_text("old")
    with open(os.open(path, os.O_WRONLY | os.O_CREAT), "wb", buffering=0) as file:
        for _ in range(2):
            os.setxattr(path, "security.capability", may_use_raw_sockets)
            assert os.listxattr(path) == ["security.capability"]
            file.write(b"x")
            assert os.listxattr(path) == []


@pytest.mark.parametrize("options", ["coherence=watch", "coherence=ttl,ttl=50ms"])
def test_a_write_clears_setuid_that_an_open_file_has_got_in_the_source(mount, cleanup, options):
    mounted = mount(options + ",front=off,allow_other")
    (mounted.source / "f").touch()
    writer = Holder(mounted.path / "f", cleanup, os.O_WRONLY)
    writer.call(f"os.seteuid({USER})")
    assert writer.write(b"x") == 1
    (mounted.source / "f").chmod(0o4755)
    eventually(lambda: writer.write(b"x") and (mounted.source / "f").stat().st_mode == 0o100755)


def test_an_empty_chown_clears_setuid_only_for_the_owner(place):
    sh(place.path, "touch f; chmod 6755 f", user=USER)
    python(place, "os.chown('f', -1, -1)", user=OTHER_USER, check=False)
    assert sh(place.source, "stat -c %a f") == "6755\n"
    python(place, "os.chown('f', -1, -1)", user=USER)
    assert sh(place.source, "stat -c %a f") == "755\n"


def test_secondary_groups_and_setgid_directories(place):
    sh(place.path, f"mkdir d; chgrp {GROUP} d; chmod 2770 d")
    assert sh(place.path, "umask 022; touch d/f; mkdir d/s; stat -c '%g %a' d/f d/s", user=USER,
              groups=[GROUP]) == f"{GROUP} 644\n{GROUP} 2755\n"
    assert "denied" in run("touch", place.path / "d/g", user=OTHER_USER, check=False).stderr


def test_acls_grant_and_are_inherited(place):
    sh(place.path, f"mkdir -m 700 d; setfacl -m u:{USER}:rwx,d:u:{OTHER_USER}:rw d")
    assert sh(place.path, "umask 077; touch d/f; getfacl -cn d/f | grep -e user:6 -e mask",
              user=USER) == f"user:{OTHER_USER}:rw-\nmask::rw-\n"
    sh(place.path, f"setfacl -x u:{USER} d")
    assert "denied" in run("ls", place.path / "d", user=USER, check=False).stderr


def test_others_stay_out_without_allow_other(mount):
    assert "denied" in run("ls", mount().path, user=USER, check=False).stderr


def test_a_file_whose_times_the_daemon_may_not_set_can_be_written_and_closed(mount):
    mounted = mount("coherence=exclusive", prefix=["setpriv", "--bounding-set=-fowner"])
    sh(mounted.source, f"echo old >f; chown {USER} f")
    with open(mounted.path / "f", "a") as file:
        file.write("new\n")
    mounted.sync()
    assert sh(mounted.source, "cat f") == "old\nnew\n"
    assert "not permitted" in run("touch", "-m", "-d", "yesterday", mounted.path / "f",
                                  check=False).stderr


def test_a_swapped_symlink_does_not_lead_out_of_the_source(mount, new_directory):
    outside, mounted = new_directory(), mount("coherence=exclusive")
    (outside / "f").write_text("outside")
    sh(mounted.path, "mkdir d; touch d/f")
    # From within, the kernel follows no link itself. The other directories push d's descriptor out.
    sh(mounted.path / "d", f"""mkdir {mounted.path}/other{{1..60}}
        mv {mounted.source}/d {mounted.source}/moved; ln -s {outside} {mounted.source}/d
        echo inside >f || true; touch new || true""")
    assert sh(outside, "ls; cat f") == "f\noutside"


def test_delayed_writes_leave_the_reserved_blocks_alone(mount, small_disk):
    mounted = mount("allow_other", source=small_disk("16M", reserved_percent=50))
    filled = run("dd", "if=/dev/zero", f"of={mounted.path}/f", "bs=1M", "count=12", "conv=fsync",
                 user=USER, check=False)
    assert "No space" in filled.stderr
    disk = os.statvfs(mounted.source)
    assert disk.f_bfree * disk.f_frsize > 7 * MIB
    (mounted.path / "f").unlink()


@pytest.fixture
def disk_with_quota(new_directory, cleanup):
    """USER may have 2 MiB there."""
    path = new_directory()
    image = path.with_suffix(".img")
    run("mkfs.ext4", "-q", "-b", 4096, "-O", "quota,^has_journal", image, "32M")
    if run("mount", "-o", "loop,usrquota", image, path, check=False).returncode:
        pytest.skip("this test needs a loop device, and a kernel with the quota format vfsv1")
    cleanup.callback(run, "umount", "-l", path)
    if not shutil.which("setquota"):
        pytest.skip("this test needs setquota")
    run("setquota", "-u", USER, 0, 2048, 0, 0, path)
    path.chmod(0o777)
    return path


@pytest.mark.parametrize("writer", [USER, OTHER_USER])
def test_delayed_writes_obey_the_quota_of_the_owner(disk_with_quota, mount, writer):
    mounted = mount("allow_other,dirty.age=20ms", source=disk_with_quota)
    sh(mounted.path, "touch f; chmod 666 f", user=USER)
    sh(mounted.path, "head -c 4M /dev/zero >unlimited; sync unlimited", user=OTHER_USER)
    run("dd", "if=/dev/zero", f"of={mounted.path}/f", "bs=1M", "count=4", "conv=notrunc",
        user=writer, check=False)
    eventually(lambda: mounted.counter("writeback.errno") == errno.EDQUOT)
    assert "quota" in run("sync", mounted.path / "f", user=writer, check=False).stderr
    assert (mounted.source / "f").stat().st_blocks * 512 <= 2 * MIB
    (mounted.path / "f").unlink()


def test_no_thread_keeps_the_ids_of_a_caller(mount):
    mounted = mount("allow_other,dirty.age=1h")
    sh(mounted.path, "for n in {1..300}; do echo >$n; done", user=USER)
    mounted.sync()
    threads = Path(f"/proc/{mounted.daemon.pid}/task")
    eventually(lambda: sh(threads, "grep -hE '^[UG]id' */status | sort -u", check=False).split()
               == ["Gid:", *"0000", "Uid:", *"0000"])
