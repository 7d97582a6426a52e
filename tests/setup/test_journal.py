import pytest

from milter.errors import NbmilterError
from milter.setup.journal import Journal
from milter.setup.steps import RunCommand, Write


@pytest.fixture
def file(tmp_path):
    (file := tmp_path / "main.cf").write_bytes(b"caf\xe9\r\n")
    file.chmod(0o640)
    return file


def test_another_process_can_take_the_changes_back(tmp_path, file):
    (link := tmp_path / "link").symlink_to(file)
    journal = Journal(tmp_path / "backups")
    for change in (Write(link, "first"), Write(link, "second"), Write(tmp_path / "new", "")):
        journal.make(change)
    assert (file.read_text(), link.is_symlink()) == ("second", True)
    Journal(tmp_path / "backups").take_back(pytest.fail)
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == (b"caf\xe9\r\n", 0o640)
    assert not (tmp_path / "new").exists()


def test_an_edit_made_since_is_kept(tmp_path, file):
    journal, warnings = Journal(tmp_path / "backups"), []
    journal.make(Write(file, "ours"))
    file.write_text("the admin's")
    journal.take_back(warnings.append)
    assert file.read_bytes() == b"caf\xe9\r\n"
    assert (tmp_path / warnings[0].rpartition(" ")[2]).read_text() == "the admin's"


def test_a_command_that_fails_half_way_is_taken_back(tmp_path, file):
    journal = Journal(tmp_path / "backups")
    with pytest.raises(NbmilterError, match="no room"):
        journal.make(RunCommand(("sh", "-c", f"echo half > {file}; echo no room >&2; false"), file=file))
    journal.take_back(pytest.fail)
    assert file.read_bytes() == b"caf\xe9\r\n"


def test_a_failed_way_back_stays_for_another_try_but_a_failed_reload_does_not(tmp_path):
    journal, warnings = Journal(tmp_path / "backups"), []
    journal.reload_on_the_way_back(("false",))
    journal.make(RunCommand(("true",), undo=("test", "-e", str(tmp_path / "mended"))))
    with pytest.raises(NbmilterError, match="init --undo"):
        journal.take_back(warnings.append)
    (tmp_path / "mended").touch()
    Journal(tmp_path / "backups").take_back(warnings.append)
    assert (len(warnings), Journal(tmp_path / "backups").entries) == (1, [])
