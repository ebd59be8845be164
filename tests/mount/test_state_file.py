"""state=FILE replaces nothing but a state file."""
import os

import pytest

from harness import mounts_at, sh, vmio

OTHER_FILES = ["echo x >notes", "echo vmio-state is an option >notes", "printf '\\0x' >notes",
               "echo x >kept; ln kept notes", "echo vmio-state 1 >kept; ln -s kept notes",
               "ln -s absent notes", "mkfifo notes"]


def contents(directory):
    return sh(directory, "find . -mindepth 1 -printf '%p %y %i %l\\n' -type f -exec cat {} +")


@pytest.fixture
def refusal(new_directory, cleanup):
    def attempt(state):
        source, path = new_directory(), new_directory()
        cleanup.callback(vmio, "umount", path, "--force", check=False)
        result = vmio("mount", source, path, "-o", f"state={state}", check=False)
        assert result.returncode == 1 and not mounts_at(path)
        return result.stderr
    return attempt


@pytest.mark.parametrize("script", OTHER_FILES)
def test_another_file_is_refused(refusal, new_directory, script):
    directory = new_directory()
    sh(directory, script)
    before = contents(directory)
    assert "notes is not a " in refusal(directory / "notes")
    assert contents(directory) == before


def test_a_name_that_could_not_be_saved_is_refused(refusal, new_directory):
    assert "too long" in refusal(new_directory() / ("x" * 250))


@pytest.mark.parametrize("script", OTHER_FILES)
def test_a_file_that_takes_the_name_meanwhile_is_kept(mount, new_directory, script):
    directory = new_directory()
    mounted = mount(f"state={directory}/notes")
    sh(directory, script)
    before = contents(directory)
    mounted.umount()
    assert contents(directory) == before
    assert "cannot save the state file" in mounted.log.read_text()


@pytest.mark.parametrize("text", ["", "vmio-state 12\nnew\n", "vmio-state 1\nf 1"])
def test_an_empty_newer_or_damaged_state_is_replaced(mount, new_directory, text):
    state = new_directory() / "state"
    state.write_text(text)
    mount(f"state={state}").umount()
    assert state.read_text().endswith("\nend\n") and os.listdir(state.parent) == ["state"]
