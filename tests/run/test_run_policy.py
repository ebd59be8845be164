"""What stays in the kernel's cache."""

import os
from pathlib import Path

import pytest
from launcher import (BUDGET, CAP, DATA_BYTES, MIB, VMIO, execute, job, resident_bytes,
                      resident_pages, run, uncache, wait_for_cap, wait_until)

PAGES_IN_MIB = 256
PASSES = {
    "read": ("pass", "read('data', {start}, {end})"),
    "shared": ("m = mapping('data')", "m[{start}:{end}:4096]"),
    "private": ("m = mapping('data', mmap.ACCESS_COPY)", "m[{start}:{end}:4096]"),
}


def pass_over(running, way, start_mib, end_mib):
    """Returns the bytes from the device. It pauses, as a slower device would."""
    total = 0
    for start in range(start_mib * MIB, end_mib * MIB, 2 * MIB):
        total += running.device_bytes(PASSES[way][1].format(start=start, end=start + 2 * MIB))
        running.do("import time; time.sleep(0.01)")
    wait_for_cap("data")
    return total


def share_resident(start_mib, end_mib):
    pages = resident_pages("data")[start_mib * PAGES_IN_MIB:end_mib * PAGES_IN_MIB]
    return sum(pages) / len(pages)


@pytest.mark.parametrize("way", PASSES)
def test_a_loop_keeps_a_part(data, way):
    with job() as running:
        running.do(PASSES[way][0])
        reads = [pass_over(running, way, 0, 24) for _ in range(4)]
        assert DATA_BYTES - CAP <= min(reads[2:]) <= DATA_BYTES - BUDGET // 2


@pytest.mark.parametrize("way", PASSES)
def test_a_new_working_set_gets_in(data, way):
    with job() as running:
        running.do(PASSES[way][0])
        for _ in range(2):
            pass_over(running, way, 0, 8)
        wait_until(lambda: pass_over(running, way, 16, 22) < MIB and share_resident(0, 8) < 0.8)


def test_hits_on_pages_that_stay_mapped_are_heard_of(data):
    def hears_of_hits():
        pass_over(running, "shared", 0, 24)
        return running.counters()["read.hit_bytes"] > 2 * BUDGET

    with job() as running:
        running.do("m = mapping('data')")
        wait_until(hears_of_hits)


def test_scattered_use_turns_read_around_off_and_a_stream_turns_it_on(data):
    def is_random():
        areas = Path(f"/proc/{running.process.pid}/smaps").read_text()
        return " rr" in areas.split(str(data))[1].split("VmFlags:")[1].split("\n")[0]

    with job() as running:
        running.do("m = mapping('data'); rng = random.Random(1)")
        wait_until(lambda: running.do("m[rng.randrange(len(m))]") and is_random())
        wait_until(lambda: pass_over(running, "shared", 0, 24) and not is_random())


def test_unused_read_ahead_goes_too(directory):
    names = [f"film{number}" for number in range(300)]
    for name in names:
        Path(name).write_bytes(bytes(128 * 1024))
    uncache(*names)
    with job("memory=4M") as running:
        running.do(f"[open(name, 'rb').read(8192) for name in {names}]")
        running.end()
        assert running.governor_has_ended()
    assert 300 * 8192 <= resident_bytes(*names) <= 4 * MIB


def test_what_is_cached_already_is_adopted_up_to_the_budget(data):
    data.read_bytes()
    with job() as running:
        running.wait_for_survey()
        assert running.counters()["memory.data"] == BUDGET <= resident_bytes(data) <= CAP
        assert running.device_bytes("read('data', 0, 4 << 20)") == 0


@pytest.mark.skipif(os.geteuid() != 0, reason="a mount needs root")
def test_a_tree_is_adopted_though_the_way_to_it_leads_through_fuse(data, directory):
    for name in ("outer/set", "way", "set"):
        os.makedirs(name)
    data.rename("set/data").read_bytes()
    try:
        assert execute("bindfs", "-o", "entry_timeout=0", "outer", "way").status == 0
        assert execute("mount", "--bind", "set", "way/set").status == 0
        with job(data=directory / "way/set") as running:
            running.wait_for_survey()
            assert running.counters()["memory.data"] == BUDGET
    finally:
        execute("umount", "-l", "way")


def test_adopted_pages_that_stay_unused_make_way_for_the_next_job(data, contents):
    Path("stale").write_bytes(contents[:BUDGET])
    os.sync()
    with job() as running:
        running.wait_for_survey()
        running.do("read('data', 0, 6 << 20)")
        running.end()
        assert running.governor_has_ended()
    assert resident_bytes("stale") <= BUDGET - 2 * MIB


def test_auto_drops_nothing_while_memory_is_free(data):
    with job("") as running:
        running.do("read('data'); mapping('data')[::4096]")
        assert running.counters()["memory.budget"] > DATA_BYTES
        assert execute(VMIO, "ctl", f"@{running.name}", "memory").output == b"memory = auto\n"
        running.end()
        assert running.governor_has_ended()
    assert resident_bytes(data) >= DATA_BYTES


def test_files_outside_are_left_alone(data):
    os.mkdir("set")
    outcome = run("cat", data, flags=("--data", "set"))
    assert "no read of a file in --data" in outcome.errors
    assert f"outside --data: {data}" in outcome.errors and resident_bytes(data) >= DATA_BYTES


@pytest.fixture
def extra(contents):
    os.mkdir("more")
    Path("more/extra").write_bytes(contents[:3 * MIB])
    uncache("more/extra")
    return "more/extra"


def with_rules(text):
    Path("rules").write_text(text)
    return job(f"memory={BUDGET},config=rules")


def test_the_rule_pin_loads_and_keeps(data, extra):
    with with_rules("[more/]\npin = yes\n") as running:
        running.wait_for_survey()
        for _ in range(3):
            running.do("read('data', 0, 7 << 20); read('data')")
        assert running.counters()["memory.pinned"] == resident_bytes(extra) == 3 * MIB
        Path("rules").write_text("")
        assert execute(VMIO, "ctl", f"@{running.name}", "config=rules").status == 0
        assert running.counters()["memory.pinned"] == 0


def test_a_pin_beyond_the_budget_is_counted(data):
    with with_rules("[data]\npin = yes\n") as running:
        running.wait_for_survey()
        assert running.counters()["rules.errors"] > 0 and resident_bytes(data) <= CAP


def test_the_rule_warm_loads_the_ends_that_it_names(extra):
    with with_rules("[extra]\nwarm = yes\nhead = 64K\ntail = 128K\n") as running:
        running.wait_for_survey()
        assert resident_pages(extra) == b"\1" * 16 + bytes(720) + b"\1" * 32


def test_options_may_stand_in_the_configuration_file():
    Path("rules").write_text("[vmio]\nmemory = 5M\n")
    with job("config=rules") as running:
        assert running.counters()["memory.budget"] == 5 * MIB


def test_the_rule_noreuse_leaves_the_budget_to_others(data, extra):
    with with_rules("[data]\nnoreuse = yes\n") as running:
        running.do(f"read('data'); read('{extra}'); read('data'); read('data')")
        running.counters()
        wait_for_cap(data, extra)
        assert resident_bytes(extra) == 3 * MIB


def test_the_rule_random_reads_only_what_is_touched(data):
    with with_rules("[data]\nrandom = yes\n") as running:
        running.do("file = open('data', 'rb')")
        running.wait_for_survey()
        assert running.device_bytes("mapping('data')[:1 << 24:1 << 20]") == 16 * 4096
