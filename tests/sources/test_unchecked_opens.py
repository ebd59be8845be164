"""open.check=off relies on a source's listings and its opens giving the same attributes."""
import pytest

from harness import sh, vmio

FILES = "for n in 0 1000 400000; do seq $n >f$n; done"
READ = "cksum f0 f1000 f400000"


@pytest.mark.sources(quick="mergerfs sshfs rclone")
@pytest.mark.parametrize("access", ["rw", "ro"])
def test_files_cached_in_part_are_read_on_and_then_need_no_source(new_source, mount, access):
    source = new_source(FILES)
    mounted = mount(f"{access},ttl=forever,open.check=off", source=source.path)
    sh(mounted.path, "ls -l; head -c 1 f*0 || true")
    source.forget()
    expected = sh(source.path, READ)
    assert sh(mounted.path, READ) == expected
    sh(mounted.path, READ)  # a source that has renumbered its files is read once more
    before = vmio("ctl", mounted.path, "io.meta_calls", "io.reads").stdout
    assert sh(mounted.path, READ) == expected
    assert vmio("ctl", mounted.path, "io.meta_calls", "io.reads").stdout == before
