import pytest

from milter.errors import NbmilterError
from milter.training import files
from tests.mail import as_mbox
from tests.site import mail

BOM = b"\xef\xbb\xbf"


def found(*paths):
    return [raw.replace(b"\r", b"").strip() for _, raw in files.messages(paths)]


@pytest.mark.parametrize("map_above", [0, files.MAP_ABOVE])
@pytest.mark.parametrize(
    "saved",
    [
        lambda mbox: mbox,
        lambda mbox: mbox.replace(b"\n", b"\r"),
        lambda mbox: BOM + mbox.replace(b"\n", b"\r\n"),
        lambda mbox: b"\n\n" + mbox + b"\n\n",
        lambda mbox: mbox.replace(b"\n\nFrom ", b"\nFrom ").strip(),
        lambda mbox: mbox.replace(b"From sender@example.net", b"From -"),
    ],
)
def test_an_mbox_reads_the_same_however_it_was_saved(tmp_path, monkeypatch, saved, map_above):
    monkeypatch.setattr(files, "MAP_ABOVE", map_above)
    (file := tmp_path / "Courrier indésirable").write_bytes(saved(as_mbox(mail("ham", 3))))
    assert found(file) == [raw.strip() for raw in mail("ham", 3)]


def test_prose_that_starts_with_from_does_not_split_a_message(tmp_path):
    raw = b"Subject: a\n\nFrom the top\nNote: b\n\nFrom 9:00 to 17:00\nwe are open"
    (tmp_path / "mbox").write_bytes(as_mbox([raw]))
    assert found(tmp_path / "mbox") == [raw]


def test_a_maildir_gives_its_own_live_messages_only(tmp_path):
    for name in ("cur/a:2,S", "new/b", "cur/c:2,ST", "tmp/d", ".Junk/cur/e", "cur/.f", "dovecot-uidlist"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
    assert found(tmp_path) == [b"cur/a:2,S", b"new/b"]


def test_a_missing_path_is_named_before_anything_is_read(tmp_path):
    with pytest.raises(NbmilterError, match="nowhere: No such file"):
        files.messages([tmp_path, tmp_path / "nowhere"])


def test_an_index_reads_the_same_however_it_was_saved(tmp_path):
    (tmp_path / "data").mkdir()
    (message := tmp_path / "data" / "été 1").touch()
    (tmp_path / "index").write_bytes(BOM + "\r\nSPAM\tdata\\été 1 \r\n\r\n Ham  data/été 1".encode())
    assert files.read_index(tmp_path / "index") == [("spam", message), ("ham", message)]


@pytest.mark.parametrize(
    ("text", "reason"), [("\nmaybe a", "line 2: expected"), ("ham b", "line 1.*b is not"), ("", "no m")]
)
def test_a_bad_index_names_the_line(tmp_path, text, reason):
    (tmp_path / "index").write_text(text)
    with pytest.raises(NbmilterError, match=reason):
        files.read_index(tmp_path / "index")
