"""What a second user must not read, change, pin or learn through a mount that lets others in."""
import errno
import os
import signal
import subprocess

import pytest

import control
from harness import COMMAND_SECONDS, MIB, OTHER_USER, USER, eventually, mounts_at, run, sh, vmio

PRELUDE = """import errno, mmap, os, socket, sys
def outcome(call, *arguments):
    try:
        call(*arguments)
        return "done"
    except OSError as error:
        return errno.errorcode[error.errno]
def packet_socket():
    return socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
"""
PYTHON = ["/usr/bin/python3", "-Suc"]


def as_other(code, *arguments, cwd="/"):
    return run(*PYTHON, PRELUDE + code, *arguments, user=OTHER_USER, cwd=cwd).stdout.split()


def can_read(path):
    return run("cat", path, user=OTHER_USER, check=False).returncode == 0


@pytest.fixture
def other_process(cleanup):
    """other_process(code) runs on as the other user. The code waits for the test with input()."""
    def start(code, *arguments):
        process = cleanup.enter_context(subprocess.Popen(
            ["timeout", str(COMMAND_SECONDS), *PYTHON, PRELUDE + code, *map(str, arguments)],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd="/", user=OTHER_USER,
            group=OTHER_USER, extra_groups=[]))
        cleanup.callback(process.terminate)
        return process
    return start


def test_what_its_owner_has_cached_stays_private(place):
    sh(place.path, """mkdir -m 700 d; mkdir -m 1777 sticky; echo secret | tee d/f f sticky/f
        chmod 600 f; setfattr -n user.k -v v f; ln -s d/f link; ls -lR; cat d/f f""", user=USER)
    attempts = [
        "os.listdir, 'd'", "os.stat, 'd/f'", "os.stat, 'd/absent'", "open, 'link'", "open, 'f'",
        "open, 'f', 'a'", "os.open, 'f', os.O_TRUNC", "os.truncate, 'f', 0", "os.mkdir, 'd/new'",
        "os.getxattr, 'f', 'user.k'", "os.setxattr, 'f', 'user.k', b'w'", "os.chmod, 'f', 0o666",
        "os.chown, 'f', os.getuid(), -1", "os.utime, 'f', (1, 1)", "os.unlink, 'sticky/f'",
        "os.rename, 'sticky/f', 'mine'", "os.link, 'd/f', 'mine'"]
    outcomes = as_other("\n".join(f"print(outcome({call}))" for call in attempts), cwd=place.path)
    assert len(outcomes) == len(attempts) and set(outcomes) == {"EACCES", "EPERM"}


@pytest.mark.parametrize("options", ["coherence=watch", "front=off", "coherence=ttl,ttl=100ms"])
def test_rights_that_are_taken_away_in_the_source_end(mount, options):
    mounted = mount("allow_other," + options)
    names = ["mode", "owner", "acl", "d/f"]
    sh(mounted.source, f"""mkdir -m 755 d; touch {' '.join(names)}; chmod 644 mode acl d/f
        chmod 600 owner; chown {OTHER_USER} owner""")
    eventually(lambda: all(can_read(mounted.path / name) for name in names))
    sh(mounted.path, "ls d", user=OTHER_USER)
    sh(mounted.source, f"chmod 600 mode; chown 0 owner; setfacl -m u:{OTHER_USER}:- acl; chmod 0 d")
    eventually(lambda: not any(can_read(mounted.path / name) for name in names))
    assert as_other("print(outcome(os.listdir, 'd'))", cwd=mounted.path) == ["EACCES"]


@pytest.mark.parametrize("change", ["chmod 0 f", "chown 0 f"])
def test_an_open_obeys_the_present_mode_and_owner(mount, change):
    mounted = mount("allow_other,coherence=ttl,ttl=1h")
    sh(mounted.source, f"echo open >f; chown {OTHER_USER} f; chmod 600 f")
    assert can_read(mounted.path / "f")
    sh(mounted.path, "stat f")
    sh(mounted.source, f"{change}; echo secret >f")
    assert as_other("print(outcome(open, 'f', 'w'))", cwd=mounted.path) == ["EACCES"]
    assert (mounted.source / "f").read_text() == "secret\n" and not can_read(mounted.path / "f")
    sh(mounted.source, "chmod 644 f")
    sh(mounted.path, "cat f; stat f")
    sh(mounted.source, "chmod 444 f")
    assert can_read(mounted.path / "f")


def test_no_request_of_another_user_is_heard(mount):
    mounted = mount("allow_other")
    (mounted.path / "f").write_bytes(bytes(MIB))
    heard = as_other(r"""
for request in "pin\0f", "resident\0/", "activity", "failures", "set\0memory\x008M", "quit":
    daemon = packet_socket()
    daemon.connect("\0" + sys.argv[1])
    outcome(daemon.send, request.encode() + b"\0")
    while True:
        try:
            answer = daemon.recv(999)
        except ConnectionResetError:  # once, since the request was not read
            continue
        if not answer:
            break
        print(answer.split(b"\0")[0].decode())
""", control.socket_name(mounted.path))
    assert heard == [str(errno.EPERM)] * 6
    assert mounted.counter("memory.pinned") == 0 and mounted.counter("memory.budget") == 64 * MIB


def test_connections_that_another_user_holds_cost_the_daemon_nothing(mount, other_process):
    mounted = mount("allow_other", prefix=["prlimit", "--nofile=100:100"])
    holder = other_process(r"""
held = [packet_socket() for _ in range(300)]
for daemon in held:
    daemon.connect("\0" + sys.argv[1])
print(sum(bool(daemon.recv(999)) for daemon in held))
input()""", control.socket_name(mounted.path))
    assert holder.stdout.readline() == "300\n"
    (mounted.path / "f").write_text("data")
    mounted.sync()
    assert len(os.listdir(f"/proc/{mounted.daemon.pid}/task")) < 50


def test_a_full_queue_of_connections_is_not_taken_for_a_dead_daemon(mount, cleanup):
    mounted = mount("allow_other")
    name = control.socket_name(mounted.path)
    mounted.daemon.send_signal(signal.SIGSTOP)
    cleanup.callback(mounted.daemon.send_signal, signal.SIGCONT)
    os.waitid(os.P_PID, mounted.daemon.pid, os.WSTOPPED)
    as_other(r"""
while True:
    with packet_socket() as daemon:
        daemon.setblocking(False)
        if daemon.connect_ex("\0" + sys.argv[1]) == errno.EAGAIN:
            break""", name)
    assert "takes no more connections" in vmio("umount", mounted.path, check=False).stderr
    assert mounts_at(mounted.path)
    mounted.daemon.send_signal(signal.SIGCONT)
    mounted.sync()


def test_a_socket_with_the_name_of_the_mount_is_not_believed(mount, other_process):
    mounted = mount("allow_other")
    name = control.socket_name(mounted.path)
    mounted.kill()
    impostor = other_process(r"""
listener = packet_socket()
listener.bind("\0" + sys.argv[1])
listener.listen()
print("ready")
client, _ = listener.accept()
outcome(client.send, b"0\0\0")
heard = []
outcome(lambda: heard.append(client.recv(999)))
print(b"".join(heard))""", name)
    assert impostor.stdout.readline() == "ready\n"
    assert "has died" in vmio("sync", mounted.path, check=False).stderr
    assert impostor.stdout.readline() == "b''\n"
    mounted.remount()
    assert control.socket_name(mounted.path)[-16:] != name[-16:]


def test_a_name_cannot_send_controls_to_the_terminal_of_root(mount, monkeypatch):
    monkeypatch.setenv("LC_ALL", "C.UTF-8")
    mounted = mount("allow_other")
    sh(mounted.path, r"touch $'\304\233[2J\377' $'caf\303\251'", user=OTHER_USER)
    shown = vmio("resident", mounted.path).stdout
    assert r"\304\233[2J\377" in shown and "café" in shown


def test_the_state_file_is_neither_read_nor_supplied_by_another_user(mount, new_directory):
    shared = new_directory()
    mounted = mount(f"allow_other,state={shared}/state")
    (mounted.source / "f").write_bytes(bytes(MIB))
    mounted.finish()
    assert (shared / "state").exists() and not can_read(shared / "state")

    sh(shared, r"rm -f state; printf 'vmio-state 1\nf 1 /f\nr 0 1\nend\n' >state", user=OTHER_USER)
    mounted.start()
    eventually(lambda: mounted.counter("rules.busy") == 0)
    assert mounted.counter("memory.data") == 0 and "another user's" in mounted.log.read_text()

    sh(shared, f"ln -sf {mounted.source}/f state", user=OTHER_USER)
    mounted.finish()
    assert (mounted.source / "f").read_bytes() == bytes(MIB) and (shared / "state").is_symlink()


@pytest.fixture
def fast(needs_fastmap, mount, new_directory):
    """A mount whose file "db" is USER's, and a fastmap."""
    config = new_directory() / "rules.ini"
    config.write_text("[db]\nfastmap = yes\n")
    mounted = mount("allow_other,suid")
    vmio("ctl", mounted.path, f"config={config}")
    sh(mounted.path, "echo data >db; chmod 644 db", user=USER)
    assert "fastmap" in vmio("resident", mounted.path / "db").stdout
    return mounted


@pytest.mark.parametrize("user", [USER, OTHER_USER])
def test_a_write_to_a_fastmap_clears_setuid(fast, user):
    (fast.path / "db").chmod(0o6777)
    sh(fast.path, "echo more >>db", user=user)
    assert sh(fast.path, "stat -c %a db") == sh(fast.source, "stat -c %a db") == "777\n"


def test_a_reader_cannot_change_a_fastmap(fast):
    descriptors = [f"/proc/{fast.daemon.pid}/fd/{fd}"
                   for fd in os.listdir(f"/proc/{fast.daemon.pid}/fd")]
    outcomes = as_other("""
import ctypes
fd = os.open("db", os.O_RDONLY)
print(outcome(mmap.mmap, fd, 0), outcome(os.open, f"/proc/self/fd/{fd}", os.O_RDWR))
mapped = mmap.mmap(fd, 0, prot=mmap.PROT_READ)
span = next(line.split()[0] for line in open("/proc/self/maps") if " r--s " in line
            and ("/db" in line or "fastmap" in line))
libc = ctypes.CDLL(None, use_errno=True)
libc.mprotect(ctypes.c_void_p(int(span.split("-")[0], 16)), 4096, mmap.PROT_WRITE)
print(errno.errorcode[ctypes.get_errno()])
for path in f"/proc/self/map_files/{span}", *sys.argv[1:]:
    print(outcome(os.open, path, os.O_RDWR))""", *descriptors, cwd=fast.path)
    assert len(outcomes) == 4 + len(descriptors) and set(outcomes) <= {"EACCES", "EPERM"}
    assert (fast.path / "db").read_text() == "data\n"
