"""mount(8), umount(8), fstab, syslog and the systemd unit, with an installed vmio."""
import contextlib
import re
import shlex
import socket

import pytest

from harness import PATIENCE_SECONDS, USER, eventually

UNIT = "/usr/local/lib/systemd/system/vmio@.service"
MOUNT = "mount -t fuse.vmio /run/source /run/point -o memory=16M,dirty.age=1h"
WRITE = "seq 1000 1<>/run/point/f"
FILL_SOURCE = "! cat /dev/zero >/run/source/filler"
FAILED_WRITE = f"{FILL_SOURCE}; ! {WRITE}"  # its close fails, and the mount keeps the data


@pytest.fixture
def system(installed):
    """/run/source is a small file system, and /run/point a directory."""
    installed.sh(f"""mkdir -p /run/source /run/point
        chown {USER} /run/point
        mount -t tmpfs -o size=4M source /run/source
        : >/etc/fstab""")
    yield installed
    installed.sh("""for point in $(findmnt -ln -t fuse.vmio -o TARGET); do
            vmio umount --force $point
        done
        umount -l /run/source""")


def is_mounted(system):
    return system.succeeds("grep -w fuse.vmio /proc/mounts")


def is_written(system):
    return system.succeeds("cmp /run/source/f <(seq 1000)")


def is_in_utab(system):
    return system.succeeds("grep /run/point /run/mount/utab")


def daemon_of(system):
    """Process ids are the sandbox's own, so no other test's daemon is among them."""
    return int(system.sh("grep -lx vmio /proc/[0-9]*/comm | cut -d/ -f3 | sort -n | tail -1"))


@pytest.mark.parametrize("options, shown", [
    ("defaults", "rw"),
    ("noauto,nofail,noatime,nodiratime,lazytime,default_permissions", "noatime"),
    ("_netdev,x-systemd.requires-mounts-for=/run/source,comment=c,X-note", "_netdev"),
    ("x-systemd.mount-timeout=25min,relatime", "x-systemd.mount-timeout=25min"),
    ("user", "nosuid,nodev,noexec"),
    ("ro,sync,dirsync,allow_other", "^ro,.*sync,dirsync.*allow_other"),
])
def test_fstab_takes_the_usual_options(system, options, shown):
    system.sh('echo "/run/source /run/point fuse.vmio $1,memory=9M" >/etc/fstab', options)
    assert system.run("mount /run/point").stderr == ""
    assert re.search(shown, system.sh("findmnt --mtab -n -o OPTIONS /run/point"))
    assert system.sh("vmio ctl /run/point memory") == f"memory = {9 << 20}\n"
    system.sh("umount /run/point")
    assert not is_mounted(system) and not is_in_utab(system)


def test_mount_all_knows_what_is_mounted(system):
    system.sh("echo /run/source /run/point fuse.vmio memory=8M >/etc/fstab; mount -a; mount -a")
    assert system.sh("findmnt -n -t fuse.vmio -o SOURCE") == "/run/source\n"


def test_a_missing_source_is_named(system):
    system.sh("echo /run/absent /run/point fuse.vmio nofail >/etc/fstab")
    result = system.run("mount -a", check=False)
    assert result.returncode != 0 and "/run/absent: No such file" in result.stderr


def test_an_option_without_effect_is_named(system):
    assert "nosymfollow has no effect" in system.run(MOUNT + ",nosymfollow").stderr


@pytest.mark.parametrize("mount, umount", [
    (MOUNT, "umount /run/point"),
    (MOUNT, "umount /run/point -c"),  # as systemd does
    (MOUNT + ",_netdev", "cd /run; umount point/"),
    (MOUNT, "umount -a -t fuse.vmio"),
    ("vmio mount /run/source /run/point -o memory=16M", "umount /run/point"),
])
def test_umount_succeeds_only_once_the_data_is_written(system, mount, umount):
    system.sh(f"{mount}; {FAILED_WRITE}")
    refused = system.run(umount, check=False)
    assert refused.returncode == 32 and "No space left" in refused.stderr
    assert is_mounted(system)
    system.sh(f"rm /run/source/filler; {umount}; cmp /run/source/f <(seq 1000)")
    assert not is_mounted(system) and not is_in_utab(system)


def test_a_user_mounts_and_unmounts_through_fstab(system):
    system.sh("echo /run/source /run/point fuse.vmio user,noauto,memory=16M >/etc/fstab")
    system.sh(f"mount /run/point; {FAILED_WRITE}", user=USER)
    assert "No space left" in system.run("umount /run/point", user=USER, check=False).stderr
    system.sh("rm /run/source/filler; umount /run/point", user=USER)
    assert is_written(system) and not is_mounted(system)


def test_another_user_cannot_unmount(system):
    system.sh(MOUNT + ",allow_other")
    assert system.run("umount /run/point", user=USER, check=False).returncode != 0
    assert is_mounted(system)


def test_a_busy_mount_stays(system):
    result = system.run(f"{MOUNT}; cd /run/point; umount /run/point", check=False)
    assert result.returncode == 32 and "busy" in result.stderr
    assert is_mounted(system) and is_in_utab(system)


@pytest.mark.parametrize("flag", ["-l", "-f"])
def test_a_lazy_or_forced_umount_does_not_wait_for_a_stalled_daemon(system, flag):
    system.sh(f"{MOUNT}; {WRITE}")
    daemon = daemon_of(system)
    system.sh(f"kill -STOP {daemon}; trap 'kill -CONT {daemon}' EXIT; umount -c {flag} /run/point")
    assert not is_mounted(system) and not is_in_utab(system)
    eventually(lambda: is_written(system))


def test_umount_waits_at_a_path_with_a_space(system):
    system.sh("mkdir '/run/point 2'; vmio mount /run/source '/run/point 2' -o memory=8M")
    system.sh(f"{FILL_SOURCE}; ! seq 1000 >'/run/point 2/f'")
    assert not system.succeeds("umount '/run/point 2'")
    system.sh("rm /run/source/filler; umount '/run/point 2'")
    assert is_written(system) and not is_in_utab(system)


def test_umount_r_makes_a_busy_mount_read_only(system):
    system.sh(f"{MOUNT}; {WRITE}; cd /run/point; umount -r /run/point")
    assert is_written(system)
    assert system.sh("findmnt -n -o VFS-OPTIONS /run/point").startswith("ro,")


def test_umount_reaches_into_another_namespace(system):
    system.sh(f"{MOUNT}; unshare --mount bash -c 'umount -l /run/point; umount -N 1 /run/point'")
    assert not is_mounted(system)


def test_umount_of_a_bind_mount_leaves_the_daemon(system):
    system.sh(f"""{MOUNT}; {WRITE}
        mkdir -p /run/bound; mount --bind /run/point /run/bound; umount -c /run/bound""")
    assert is_written(system) and system.succeeds("vmio sync /run/point")


@pytest.mark.parametrize("user", [0, USER])
@pytest.mark.parametrize("umount", ["umount", "vmio umount"])
def test_root_clears_a_dead_mount(system, user, umount):
    system.sh("vmio mount /run/source /run/point -o memory=8M", user=user)
    daemon = daemon_of(system)
    system.sh(f"kill -KILL {daemon}")
    eventually(lambda: not system.succeeds(f"kill -0 {daemon}"))
    system.sh(f"{umount} /run/point")
    assert not is_mounted(system) and not is_in_utab(system)


def test_a_daemon_logs_to_syslog(system):
    with contextlib.closing(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)) as log:
        log.bind(f"/proc/{system.holder.pid}/root/dev/log")
        log.settimeout(PATIENCE_SECONDS)
        system.sh(f"{MOUNT}; {FAILED_WRITE}")
        daemon = daemon_of(system)

        def expect(priority, text):
            assert re.fullmatch(rf"<{priority}>.* vmio\[{daemon}\]: {text}", log.recv(999).decode())

        daemon_error, daemon_info = 27, 30
        expect(daemon_info, "mounted /run/source on /run/point")
        system.sh(f"kill {daemon}")
        expect(daemon_error, "cannot write .* of /run/source/f: No space left on device")
        expect(daemon_error, "/run/point stays mounted.*")
        system.sh(f"rm /run/source/filler; kill {daemon}")
        expect(daemon_info, "unmounted /run/point; everything is written")
    assert is_written(system) and not is_mounted(system) and not is_in_utab(system)


def test_systemd_accepts_the_unit(system):
    result = system.run("systemd-analyze verify vmio@run-source.service")
    assert "vmio" not in result.stdout + result.stderr


def unit_command(system, key):
    """A command of vmio@run-source.service, with what systemd would substitute."""
    line = re.search(rf"^{key}=(.*)", system.sh(f"cat {UNIT}"), re.M)[1]
    for name, value in [("%f", "/run/source"), ("${MOUNTPOINT}", "/run/point"),
                        ("${OPTIONS}", ""), ("$$", "$")]:
        line = line.replace(name, value)
    return "MOUNTPOINT=/run/point " + shlex.join(shlex.split(line))


def test_the_units_commands_mount_and_clear_a_crash(system):
    system.sh(unit_command(system, "ExecStart"))
    system.sh(WRITE, user=USER)
    system.sh("EXIT_CODE=exited " + unit_command(system, "ExecStopPost"))
    assert is_mounted(system)
    daemon = daemon_of(system)
    system.sh(f"kill -KILL {daemon}")
    eventually(lambda: not system.succeeds(f"kill -0 {daemon}"))
    system.sh("EXIT_CODE=killed " + unit_command(system, "ExecStopPost"))
    assert not is_mounted(system)
