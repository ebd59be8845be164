"""The calls that vmio watches. The scenes, with their own checks, are in mapper.c."""

import os
import signal

import pytest
from launcher import (BUDGET, FORBID, MAP, MAPPER, MIB, READER, resident_bytes, run, uncache,
                      wait_for_cap)

LINES = b"".join(b"%063d\n" % number for number in range(1 << 14)) * 16


@pytest.mark.parametrize("way", [
    "read", "pread", "fortified", "readv", "preadv", "preadv2", "sendfile", "copy_file_range",
    "splice", "openat", "dup", "inherited", "fread", "fgets", "getline", "fscanf", "fgetc",
    "getc_unlocked"])
def test_reads_are_governed(way):
    with open("lines", "wb") as file:
        file.write(LINES)
    uncache("lines")
    outcome = run("sh", "-c", f"exec {READER} {way} lines <lines")
    assert outcome.output == b"%d\n" % len(LINES) and outcome.used_mib == len(LINES) / MIB
    wait_for_cap("lines")
    assert resident_bytes("lines") >= BUDGET // 2


@pytest.mark.parametrize("scene", [
    "read_twice", "private_stores", "shared_stores", "made_writable", "made_writable_by_number",
    "stored_by_force", "replaced_by_number", "replaced_unseen", "replaced_in_a_race",
    "unmapping_parts", "remapped", "not_inherited", "threads_and_forks", "read_by_a_child",
    "mapped_by_a_handler", "closed_descriptors", "unshared", "sandboxed", "populated",
    "made_writable_unseen", "drops_privileges", "lowers_its_limits", "owns_its_descriptors",
    "exits_by_number"])
def test_no_byte_changes_and_no_call_fails(data, scene):
    outcome = run(MAPPER, scene, data)
    assert outcome.status == 0, outcome.errors


def test_a_process_ends_with_its_own_last_thread(data):
    outcome = run(MAPPER, "last_thread_ends", data)
    assert (outcome.status, outcome.output) == (0, b"flushed\n")


def test_past_the_end_is_a_bus_error(data):
    outcome = run("prlimit", "--core=0", MAPPER, "past_the_end", data, flags=MAP)
    assert outcome.status == -signal.SIGBUS and "served 1 " in outcome.errors


def test_a_locked_mapping_is_reported(data):
    outcome = run(MAPPER, "locked", data)
    assert outcome.status == 0 and f"locked in memory by the program: {data}" in outcome.errors


def test_a_containers_profile_allows_all_that_is_needed(data):
    forbidden = "userfaultfd,io_uring_setup,process_madvise,ptrace,pidfd_getfd,unshare"
    assert run(MAPPER, "read_twice", data, prefix=(FORBID, forbidden)).status == 0


def test_a_process_without_a_scanner_is_reported(data):
    outcome = run(MAPPER, "plain", data, prefix=(FORBID, "close_range"))
    assert outcome.status == 0 and f"read its page map: {data}" in outcome.errors


def test_a_program_that_inherits_a_filter_is_left_alone(data):
    outcome = run(FORBID, "flock", "cksum", data)
    assert outcome.status == 0 and "no read of a file in --data" in outcome.errors


def test_a_small_limit_on_files_lets_the_program_run():
    outcome = run("true", prefix=("prlimit", "--fsize=4096"))
    assert outcome.status == 0 and outcome.says_only("runs without vmio")


def test_a_small_address_space_is_enough(data):
    assert run("prlimit", f"--as={100 * MIB}", MAPPER, "read_twice", data).status == 0


@pytest.mark.parametrize("name", ["link/data", "./link//data", "link/../real/data", "alias"])
def test_any_path_to_a_file_counts(data, directory, name):
    os.mkdir("real")
    data.rename("real/data")
    os.symlink("real", "link")
    os.symlink("real/data", "alias")
    flags = ("--stats", "--data", f"{directory}/link/")
    assert run(READER, "read", name, flags=flags).used_mib == 24


def test_a_link_that_leads_out_of_the_tree_counts(data):
    """Model hubs keep their files so."""
    os.mkdir("snapshot")
    os.symlink(data, "snapshot/weights")
    assert run(MAPPER, "read_twice", "snapshot/weights", flags=("--data", "snapshot")).status == 0


def test_a_long_path_counts(data):
    deep = "/".join(["d" * 200] * 15)
    os.makedirs(deep)
    data.rename(f"{deep}/data")
    assert run(READER, "read", f"{deep}/data").used_mib == 24
