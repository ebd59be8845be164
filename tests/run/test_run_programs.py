"""Real programs give the same output as without vmio, and vmio reads their files."""

import shutil
import sys

import pytest
from launcher import DATA_BYTES, MIB, execute

HASH_IN_WORKERS = """
import hashlib, mmap, multiprocessing
with open("data", "rb") as file:
    mapped = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
def digest(start):
    return hashlib.md5(mapped[start:]).hexdigest()
print(digest(0))
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map(digest, range(0, len(mapped), 5_000_000)))
print(digest(1))
"""


def prepare(program, *arguments):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    outcome = execute(program, *arguments)
    assert outcome.status == 0, outcome.errors


def bytes_read_for_same_output(run, *command, glob="data*"):
    theirs, ours = execute(*command), run(*command, flags=("--stats", "--map", glob))
    assert theirs.status == 0 and theirs.output and ours.output == theirs.output, ours.errors
    return ours.read_bytes


def test_ripgrep(run, data):
    prepare("rg", "--version")
    assert bytes_read_for_same_output(run, "rg", "--mmap", "-ab", "ab", data) >= DATA_BYTES


def test_sqlite(run):
    prepare("sqlite3", "data.db", "create table t as select value, randomblob(1000) as bytes "
            "from generate_series(1, 12000)")
    query = "pragma mmap_size = 100000000; select sum(value), max(hex(bytes)) from t"
    assert bytes_read_for_same_output(run, "sqlite3", "-readonly", "data.db", query) > 11 * MIB


def test_git(run, data):
    prepare("git", "init", "--quiet")
    prepare("git", "-c", "core.bigFileThreshold=1m", "-c", "core.compression=0", "add", data)
    assert bytes_read_for_same_output(run, "git", "cat-file", "blob", ":data",
                                      glob="*.pack") >= DATA_BYTES


def test_fio(run):
    job = ("fio", "--name=job", "--filename=data", "--size=12m", "--bs=64k", "--verify=crc32c")
    prepare(*job, "--rw=write", "--do_verify=0")
    outcome = run(*job, "--rw=read", "--ioengine=mmap", "--readonly")
    assert b"err= 0" in outcome.output and outcome.read_bytes >= 12 * MIB


def test_python_with_multiprocessing(run, data):
    assert bytes_read_for_same_output(run, sys.executable, "-c", HASH_IN_WORKERS) >= DATA_BYTES
