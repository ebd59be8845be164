"""Options that guard against a mistake."""
import pytest

from harness import MIB, mounts_at, run, sh, vmio


def test_a_source_can_be_required_to_be_a_mount_point(mount, small_disk, new_directory, cleanup):
    source, path = new_directory(), new_directory()
    cleanup.callback(run, "umount", "-cfl", path, check=False)
    refused = vmio("mount", source, path, "-o", "source.mounted", check=False)
    assert refused.returncode == 1 and not mounts_at(path)
    assert str(source) in refused.stderr and "source.mounted" in refused.stderr

    run("mount", "--bind", new_directory(), source)  # it has the device of its parent
    cleanup.callback(run, "umount", "-l", source)
    for mounted_source in source, small_disk("8M"):
        sh(mount("source.mounted", source=mounted_source).path, "touch f")
        assert (mounted_source / "f").exists()


def settings(mounted):
    return vmio("ctl", mounted.path, "memory", "readahead.max", "dirty.age").stdout


@pytest.mark.parametrize("mistake", ["ttl=x", "dirty.age=x", "memroy=1G", "front=off",
                                     "config=/nonexistent"])
def test_ctl_applies_all_of_its_settings_or_none(mount, mistake):
    mounted = mount()
    before = settings(mounted)
    good = ["memory=20M", "readahead.max=1M"]
    assert vmio("ctl", mounted.path, *good, mistake, check=False).returncode
    assert settings(mounted) == before
    assert mounted.counter("memory.budget") == 64 * MIB
    vmio("ctl", mounted.path, *good)
    assert mounted.counter("memory.budget") == 20 * MIB


def test_ctl_applies_nothing_beside_a_budget_that_the_pins_rule_out(mount):
    mounted = mount()
    sh(mounted.source, "truncate -s 4M f")
    vmio("pin", mounted.path / "f")
    before = settings(mounted)
    assert "pinned" in vmio("ctl", mounted.path, "dirty.age=1s", "memory=2M", check=False).stderr
    assert settings(mounted) == before


@pytest.mark.parametrize("is_live", [False, True])
def test_every_close_can_be_made_to_write(mount, mode, is_live):
    mounted = mount(mode if is_live else f"{mode},write.on_close")
    if is_live:
        vmio("ctl", mounted.path, "write.on_close=on")
    sh(mounted.path, "echo old >f; sync f; echo new 1<>f")
    mounted.kill()
    assert (mounted.source / "f").read_text() == "new\n"
