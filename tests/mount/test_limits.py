"""Trees and writers that are larger than the budget, or than the limit on descriptors."""
import os
import random

from harness import MIB, eventually, make_files, run, sh

FEW_DESCRIPTORS = ["prlimit", "--nofile=256:256"]


def test_a_directory_larger_than_the_budget(mount, new_directory):
    source = new_directory()
    names = [f"{number:0200}" for number in range(8000)]
    (source / names[0]).touch()
    for name in names[1:]:
        os.link(source / names[0], source / name)
    mounted = mount("memory=1M", source=source)
    for _ in range(2):
        assert sorted(os.listdir(mounted.path)) == names
    assert mounted.counter("memory.used") <= MIB


def test_a_walk_needs_few_descriptors_and_nodes(mount, new_directory):
    source = new_directory()
    make_files(source, 8000, per_directory=20)
    mounted = mount("memory=1M", source=source, prefix=FEW_DESCRIPTORS)
    listing = "find . -printf '%p %i %s\\n' | sort; cat d*/f*0"
    assert sh(mounted.path, listing) == sh(source, listing)
    assert mounted.counter("memory.used") <= MIB


def test_an_untar_needs_few_descriptors(mount, mode, new_directory):
    original = new_directory()
    make_files(original, 600, per_directory=6)
    mounted = mount(mode, prefix=FEW_DESCRIPTORS)
    sh(mounted.path, f"tar -cC {original} . | tar -x")
    mounted.sync()
    run("diff", "-r", original, mounted.source)
    sh(mounted.path, "rm -r d*")
    eventually(lambda: len(os.listdir(f"/proc/{mounted.daemon.pid}/fd")) < 30)


def test_a_fast_writer_stays_within_the_budget(mount):
    mounted = mount("memory=4M")
    data = random.Random(1).randbytes(8 * MIB)
    with open(mounted.path / "f", "wb") as file:
        for _ in range(5):
            file.write(data)
            assert mounted.counter("memory.used") <= 4 * MIB
    mounted.umount()
    assert (mounted.source / "f").read_bytes() == data * 5
