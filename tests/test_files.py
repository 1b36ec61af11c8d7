import pytest

from catglm import CatglmError
from catglm.files import write_atomically


def test_failed_write_preserves_the_file_and_removes_temporary_files(tmp_path):
    path = tmp_path / "table.tex"
    path.write_text("old")
    with pytest.raises(OSError, match="disk full"), write_atomically(path) as temporary:
        temporary.write_text("partial")
        raise OSError("disk full")
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_symlink_is_followed_and_permissions_are_preserved(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.write_text("old")
    target.chmod(0o640)
    link.symlink_to(target)
    with write_atomically(str(link)) as temporary:
        temporary.write_text("new")
    assert link.is_symlink() and target.read_text() == "new"
    assert target.stat().st_mode & 0o777 == 0o640


def test_invalid_paths_are_rejected(tmp_path):
    with (
        pytest.raises(FileNotFoundError, match="does not exist"),
        write_atomically(tmp_path / "no" / "x"),
    ):
        pass
    with pytest.raises(CatglmError, match="directory"), write_atomically(tmp_path):
        pass
    with pytest.raises(CatglmError, match="PathLike"), write_atomically(3):
        pass
