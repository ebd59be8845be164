"""vmio holds on to nothing in the source that its own users have let go of."""
import os

import pytest

from harness import VMIO, eventually, run, sh

on = pytest.mark.sources

ROUNDS = int(os.environ.get("VMIO_STEPS", 600)) // 10


@on(but="rclone", quick="bindfs mergerfs")  # rclone's own uploads get in the way
@pytest.mark.parametrize("use", [
    pytest.param("echo x >d/f", id="written"), pytest.param("echo x >d/f; cat d/f", id="read"),
    pytest.param("echo x >d/f; echo y >d/new; mv d/new d/f", id="replaced")])
def test_a_directory_can_be_removed_right_after_its_use(cached, use):
    """Some sources keep a deleted file under a hidden name for as long as it is open."""
    source, mounted = cached()
    sh(mounted.path, f"for round in $(seq {ROUNDS}); do mkdir d; {use}; rm -rf d; done")
    assert not (source.path / "d").exists()


@on(quick="tmpfs xfs bindfs exfat-fuse")
def test_the_source_is_free_once_the_mount_has_ended(new_source, new_directory, cleanup, mode):
    """As a user mounts it: in the background, so that only `vmio umount` waits for the daemon."""
    for _ in range(max(ROUNDS // 15, 2)):
        source, path = new_source("echo old >f"), new_directory()
        cleanup.callback(run, "umount", "-cfl", path, check=False)
        sh(path.parent, f"""{VMIO} mount {source.path} {path} -o memory=64M,{mode}
            cat {path}/f; seq 100000 >{path}/new
            {VMIO} umount {path}; umount {source.path}""")
        assert not source.path.is_mount()


@on(only="tmpfs xfs bindfs", quick="tmpfs bindfs")
@pytest.mark.parametrize("use", ["cat inner/d/f; ls -R inner", "echo new >inner/d/f"],
                         ids=["read", "written"])
def test_a_file_system_within_the_source_can_be_unmounted(new_source, mount, mode, use):
    source = new_source("mkdir inner; echo below >inner/covered")
    inner = source.mount("-t", "tmpfs", "tmpfs", at=source.path / "inner")
    sh(inner, "mkdir d; echo old >d/f")
    mounted = mount(mode, source=source.path)
    sh(mounted.path, use)
    eventually(lambda: run("umount", inner, check=False).returncode == 0)
    if mode != "coherence=exclusive":
        eventually(lambda: run("ls", mounted.path / "inner", check=False).stdout == "covered\n")
