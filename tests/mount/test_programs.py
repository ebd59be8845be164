"""Real programs on the mount. VMIO_SQUID_ROOT names a directory where Squid is unpacked."""
import contextlib
import functools
import http.client
import http.server
import os
import random
import shutil
import socket
import subprocess
import threading
from pathlib import Path

import pytest

from harness import PATIENCE_SECONDS, eventually, make_files, run, sh

pytestmark = pytest.mark.slow

STRESSORS = ("access chmod chown copy-file dentry dir dirdeep fallocate fcntl filename flock "
             "fpunch getdent hdd iomix link lockf mknod rename symlink utime xattr").split()


def need(program):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")


@pytest.fixture
def tree(new_directory):
    path = new_directory()
    make_files(path, 200, per_directory=20)
    sh(path, "ln -s d0/f0 link; ln d0/f1 hard; head -c 3M /dev/urandom >large")
    return path


def test_git(mount, mode, tree):
    need("git")
    sh(tree, "git init -q; git add .; git -c user.name=t -c user.email=t@test commit -qm all")
    mounted = mount(mode)
    assert sh(mounted.path, f"git clone -q --no-local {tree} c; cd c; git gc -q; git fsck --full\n"
              "git status -s") == ""
    mounted.umount()
    assert sh(mounted.source / "c", "git fsck --full; git status -s") == ""


def test_a_second_rsync_copies_nothing(mount, mode, tree):
    need("rsync")
    mounted = mount(mode)
    assert "large" in sh(mounted.path, f"rsync -aHi {tree}/ copy")
    assert sh(mounted.path, f"rsync -aHi {tree}/ copy") == ""
    mounted.umount()
    assert sh(mounted.source, f"rsync -aHic {tree}/ copy") == ""


def test_sqlite_in_wal_mode_from_two_processes(mount, mode):
    need("sqlite3")
    if "front=off" in mode and [int(n) for n in os.uname().release.split(".")[:2]] < [6, 6]:
        pytest.skip("shared mappings with front=off need Linux 6.6")
    mounted = mount(mode)
    assert sh(mounted.path, """sqlite3 db 'pragma journal_mode=wal; create table t(n)'
        fill() { printf 'insert into t values(%d);\\n' {1..1000} |
            sqlite3 -bail -cmd '.timeout 60000' -cmd 'pragma synchronous=normal' db; }
        fill & fill; wait $!""") == "wal\n"
    mounted.umount()
    assert sh(mounted.source,
              "sqlite3 db 'select count(*) from t; pragma integrity_check'") == "2000\nok\n"


def test_fio_verifies_what_it_wrote(mount, mode):
    need("fio")
    mounted = mount(mode + ",memory=4M")
    job = "fio --name=j --size=8M --numjobs=2 --rw=randwrite --bsrange=512-64k --verify=crc32c"
    sh(mounted.path, job)
    mounted.umount()
    sh(mounted.source, job + " --verify_only")


@pytest.mark.parametrize("coherence", ["watch", "exclusive"])
def test_stress_ng(mount, coherence):
    need("stress-ng")
    mounted = mount(f"coherence={coherence},memory=16M")
    run("stress-ng", "--verify", "--timeout", 3, "--temp-path", mounted.path,
        *[f"--{name}-bytes=8M" for name in ("fallocate", "hdd", "iomix")], "--copy-file-bytes=128M",
        *[f"--{name}=1" for name in STRESSORS])


@pytest.fixture
def origin(new_directory):
    directory = new_directory()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=directory)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield directory, f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@contextlib.contextmanager
def squid(root, store, logs):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (logs / "conf").write_text(f"""
        http_port 127.0.0.1:{port}
        http_access allow localhost
        cache_dir ufs {store} 100 4 4
        cache_mem 0
        visible_hostname test
        dns_nameservers 127.0.0.1
        udp_incoming_address 127.0.0.1
        pinger_enable off
        shutdown_lifetime 0 seconds
        pid_filename none
        access_log none
        cache_log {logs}/log
        unlinkd_program {root}/usr/lib/squid/unlinkd
        icon_directory {root}/usr/share/squid/icons
        error_directory {root}/usr/share/squid-langpack/en
        mime_table {root}/usr/share/squid/mime.conf
        """)
    libraries = ":".join(map(str, root.glob("usr/lib/*-linux-gnu")))
    command = ["env", f"LD_LIBRARY_PATH={libraries}", root / "usr/sbin/squid", "-n",
               f"vmio{port}", "-N", "-f", logs / "conf"]
    run(*command, "-z")
    with subprocess.Popen(command) as process:
        try:
            eventually(lambda: all(words in (logs / "log").read_text()
                                   for words in ("Completed Validation", "Accepting HTTP")))
            yield port
        finally:
            process.terminate()


def test_squid_serves_the_same_hits_after_a_restart(mount, origin, new_directory):
    root = Path(os.environ.get("VMIO_SQUID_ROOT", "/")).resolve()
    need(root / "usr/sbin/squid")
    directory, address = origin
    bodies = [random.Random(number).randbytes(number * 9001) for number in range(1, 30)]
    for number, body in enumerate(bodies):
        (directory / str(number)).write_bytes(body)
        os.utime(directory / str(number), (0, 10**9))

    def fetch_all(port, verdict):
        proxy = http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE_SECONDS)
        for number, body in enumerate(bodies):
            proxy.request("GET", f"{address}/{number}")
            response = proxy.getresponse()
            status = response.getheader("X-Cache") or response.getheader("Cache-Status")  # Squid 6
            assert response.read() == body and ("HIT" in status.upper()) == (verdict == "HIT")
        proxy.close()

    mounted = mount("allow_other")
    with squid(root, mounted.path, new_directory()) as port:
        fetch_all(port, "MISS")
        fetch_all(port, "HIT")
    mounted.remount()
    with squid(root, mounted.path, new_directory()) as port:
        fetch_all(port, "HIT")
