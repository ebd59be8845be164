"""What only NFS does: child exports, a squashed root, and an export of the mount itself."""
import pytest

from harness import OTHER_USER, USER, run, sh
from sources import EXPORTS, NFS_CLIENT, SQUASHES, export_by_nfs

on = pytest.mark.sources


@on(only="nfs")
@pytest.mark.parametrize("first", ["true", "ls -l"], ids=["unlisted", "listed"])
def test_a_child_export_can_be_entered(new_source, mount, mode, first):
    """The client mounts it when somebody enters. Here that is vmio."""
    source = new_source("mkdir child; echo parent >f")
    place = EXPORTS / source.export.split("/")[-1] / "child"
    child = source.mount("--bind", source.disk(), at=place)
    (child / "f").write_text("child\n")
    export_by_nfs(source, child)
    mounted = mount(mode, source=source.path)
    assert sh(mounted.path, f"{first} >/dev/null; cat child/f f; echo new >child/g; ls child/?") \
        == "child\nparent\nchild/f\nchild/g\n"
    mounted.umount()
    assert (child / "g").read_text() == "new\n"


@on(SQUASHES)
def test_users_reach_their_own_files_though_root_cannot(cached):
    source, mounted = cached(f"""mkdir -m 700 home; echo old >home/f; chmod 600 home/f
        chown -R {USER}:{USER} home""", "allow_other")
    assert run("cat", source.path / "home/f", check=False).returncode
    assert sh(mounted.path, """cd home; cat f; echo more >>f; mkdir d; echo new >d/t; mv d/t d/g
        chmod 600 d/g; sync f d/g; ls d""", user=USER) == "old\ng\n"
    assert run("cat", mounted.path / "home/f", user=OTHER_USER, check=False).returncode
    mounted.umount()
    assert sh(source.disks[0] / "home", "cat f d/g; stat -c %u d d/g").split() == [
        "old", "more", "new", str(USER), str(USER)]


@pytest.fixture
def exported(cached, new_directory, cleanup):
    """Gives a Mount, and a client of its export. An export that is refused must harm nothing."""
    source, mounted = cached("mkdir d e; echo d >d/f; echo e >e/f", "allow_other")
    client = new_directory()
    try:
        run("mount", *NFS_CLIENT, export_by_nfs(source, mounted.path), client)
    except AssertionError as refusal:
        assert "does not support NFS export" in str(refusal)
        assert sh(mounted.path, "cat d/f") == "d\n"
        pytest.skip("the mount refuses to be exported, cleanly")
    cleanup.callback(run, "umount", "-cil", client, check=False)
    return mounted, client


@on(only="nfs")
def test_an_export_of_the_mount_can_be_used(exported, new_directory):
    mounted, client = exported
    plain = new_directory()
    script = """seq 50000 >d/new; mv d/new e/moved; ln e/moved e/link; echo end >>e/link
        rm d/f; rmdir d; sync e/moved; ls -R ?; cksum e/*"""
    assert sh(client, script) == sh(plain, f"mkdir d e; echo d >d/f; echo e >e/f; {script}")
    assert sh(mounted.source, "cksum e/*") == sh(plain, "cksum e/*")


@on(only="nfs")
def test_a_handle_that_the_kernel_forgot_leads_to_no_other_file(exported):
    mounted, client = exported
    result = run("sh", "-c", f"""exportfs -f; mount -i -o remount {mounted.path}
        ls -l {mounted.path}/e; echo mine >new""", cwd=client / "d", check=False)
    assert not (mounted.source / "e/new").exists()
    assert "Stale file handle" in result.stderr or sh(mounted.source, "cat d/new") == "mine\n"
