"""Real programs give the same output as without vmio, and their files keep to the budget."""

import os
import shutil
from pathlib import Path

import pytest
from launcher import DATA, MAP, PYTHON, execute, resident_bytes, run, uncache, wait_for_cap

WORKERS = """
import hashlib, mmap, multiprocessing, sys
with open("data", "rb") as file:
    mapped = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
def digest(start):
    return hashlib.md5(mapped[start:start + 3_000_000]).hexdigest()
if __name__ == "__main__":
    pool = multiprocessing.get_context(sys.argv[1]).Pool(2)
    print(pool.map(digest, range(0, len(mapped), 3_000_000)))
    pool.close()
    pool.join()
"""

NUMPY = """
import sys, numpy
rows = numpy.memmap("data", "u8", sys.argv[1], shape=(384, 8192))
for epoch in range(2):
    for row in numpy.random.default_rng(epoch).permutation(384):
        if sys.argv[1] != "r" and row % 8 == 0:
            rows[row, 0] ^= numpy.uint64(1)
        print(rows[row].sum())
"""

LMDB = """
import hashlib, lmdb, os, sys
store = lmdb.open("data", subdir=False, map_size=1 << 30, lock=False,
                  readonly=sys.argv[1] == "read")
with store.begin(write=sys.argv[1] != "read") as transaction:
    for number in range(600):
        key = b"%d" % (number * 7 % 600)
        if sys.argv[1] == "read":
            print(hashlib.md5(transaction.get(key)).hexdigest())
        else:
            transaction.put(key, os.urandom(40000))
"""


def prepare(program, *arguments):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    outcome = execute(program, *arguments)
    assert outcome.status == 0, outcome.errors


def is_governed(*command, flags=DATA, files=("data",)):
    theirs = execute(*command)
    uncache(*files)
    ours = run(*command, flags=flags)
    assert theirs.status == 0 and theirs.output and ours.output == theirs.output, ours.errors
    wait_for_cap(*files)
    return ours.device_bytes >= 20 << 20 and resident_bytes(*files) >= 4 << 20


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_python_with_multiprocessing(data, method):
    Path("workers.py").write_text(WORKERS)
    assert is_governed(PYTHON, "workers.py", method)


@pytest.mark.parametrize("mode", ["r", "c", "r+"])
def test_numpy(data, contents, mode):
    pytest.importorskip("numpy")
    assert is_governed(PYTHON, "-c", NUMPY, mode)
    assert data.read_bytes() == contents


def test_lmdb():
    pytest.importorskip("lmdb")
    prepare(PYTHON, "-c", LMDB, "write")
    assert is_governed(PYTHON, "-c", LMDB, "read")


@pytest.mark.parametrize("mapped_bytes", [0, 100_000_000])
def test_sqlite(mapped_bytes):
    prepare("sqlite3", "data", "create table t as select value, randomblob(1000) as bytes "
            "from generate_series(1, 24000)")
    query = f"pragma mmap_size = {mapped_bytes}; select sum(value), max(hex(bytes)) from t"
    assert is_governed("sqlite3", "data", query)


@pytest.fixture
def tree(contents):
    os.mkdir("tree")
    names = [f"tree/{number}" for number in range(96)]
    for number, name in enumerate(names):
        Path(name).write_bytes(contents[number << 18:(number + 1) << 18])
    return names


@pytest.mark.parametrize("way", ["--mmap", "--no-mmap"])
def test_ripgrep(tree, way):
    prepare("rg", "--version")
    assert is_governed("rg", way, "--sort=path", "-ac", "ab", "tree", files=tree)


def test_tar(tree):
    assert is_governed("sh", "-c", "tar c tree | cksum", files=tree)


def test_sha256sum(data):
    assert is_governed("sha256sum", "data")


def test_git_with_map(data):
    prepare("git", "init", "--quiet")
    prepare("git", "-c", "core.bigFileThreshold=1m", "-c", "core.compression=0", "add", data)
    assert is_governed("git", "cat-file", "blob", ":data", flags=("--stats", "--map", "*.pack"),
                       files=list(Path(".git").glob("objects/pack/*.pack")))


def test_fio_with_map():
    job = ("fio", "--name=job", "--filename=data", "--size=24m", "--bs=64k", "--verify=crc32c")
    prepare(*job, "--rw=write", "--do_verify=0")
    outcome = run(*job, "--rw=read", "--ioengine=mmap", "--readonly", flags=MAP)
    assert b"err= 0" in outcome.output and outcome.served > 0
    wait_for_cap("data")
