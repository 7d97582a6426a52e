import gzip
import os
import re
from collections import Counter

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
        lambda mbox: mbox.replace(b"2027\n", b"2027\n>From - Mon Jan 04 2027 10:00:05\n"),
        lambda mbox: mbox.replace(b"2027\n", b"2027\nFrom a@example.net  Mon Jan  4 09:00:00 2027\n"),
        lambda mbox: mbox.replace(b"2027\n", b"2027\n>From a\n>>From b\n").replace(b"\n", b"\r\n"),
        lambda mbox: mbox.replace(b"2027\n", b"2027\nMicrosoft Mail Internet Headers Version 2.0\n"),
        lambda mbox: mbox.replace(b"2027\n", b"2027\n\n"),
        lambda mbox: re.sub(rb"(?m)^From .*", b"From - Mon Jan 04 2027", mbox),
        lambda mbox: re.sub(rb"(?m)^From .*", b"From a@example.net 1799056800", mbox),
        lambda mbox: b"Exported on Monday\n\n" + mbox,
        gzip.compress,
    ],
)
def test_an_mbox_reads_the_same_however_it_was_saved(tmp_path, monkeypatch, saved, map_above):
    monkeypatch.setattr(files, "MAP_ABOVE", map_above)
    (file := tmp_path / "Courrier indésirable").write_bytes(saved(as_mbox(mail("ham", 3))))
    assert found(file) == [raw.strip() for raw in mail("ham", 3)]


@pytest.mark.parametrize("line", [b"From a Mon Jan  4 09:00:00 2027\n", b">From a\n"])
@pytest.mark.parametrize("above", [b"X-Mozilla-Status: 0001\n", b"Return-Path: <a@example.net>\n"])
def test_an_earlier_separator_below_added_headers_is_dropped(tmp_path, above, line):
    (tmp_path / "mbox").write_bytes(as_mbox([above + line + raw for raw in mail("ham", 2)]))
    assert found(tmp_path / "mbox") == [above + raw.strip() for raw in mail("ham", 2)]


def test_prose_that_starts_with_from_does_not_split_a_message(tmp_path):
    raw = b"Subject: a\n\nFrom the top\nNote: b\n\nFrom 9:00 to 17:00\nNote: we are open"
    (tmp_path / "mbox").write_bytes(as_mbox([raw]))
    assert found(tmp_path / "mbox") == [raw]


def test_a_maildir_gives_its_own_live_messages_only(tmp_path):
    for name in ("cur/a:2,S", "new/b", "cur/c:2,ST", "tmp/d", ".Junk/cur/e", "cur/.f", "dovecot-uidlist"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
    assert found(tmp_path) == [b"cur/a:2,S", b"new/b"]


def test_mail_deleted_in_a_maildir_is_counted_and_never_learnt_as_ham(tmp_path):
    for folder in ("cur", "new", "tmp"):
        (tmp_path / folder).mkdir()
    (deleted := tmp_path / "cur/1.M1P1.host:2,ST").write_bytes(mail("spam", 1)[0])
    for path in (tmp_path, tmp_path / "cur", deleted):
        skipped = Counter()
        assert not list(files.messages([path], label="ham", skipped=skipped))
        assert skipped == {"deleted in a Maildir": 1}
    assert len(found(deleted)) == 1


def test_a_pipe_is_read_to_its_end():
    reading, writing = os.pipe()
    os.write(writing, as_mbox(mail("ham", 2)))
    os.close(writing)
    assert found(f"/dev/fd/{reading}") == [raw.strip() for raw in mail("ham", 2)]
    os.close(reading)


def test_a_message_over_the_limit_is_refused_and_the_rest_of_its_mbox_is_read(tmp_path):
    (tmp_path / "mbox").write_bytes(as_mbox([b"Subject: a\n\n" + b"long\n" * 300, *mail("ham", 1)]))
    problems = []
    assert [raw.strip() for _, raw in files.messages([tmp_path], problems.append, max_bytes=1000)] == [
        mail("ham", 1)[0].strip()
    ]
    assert problems == [f"{tmp_path}/mbox:1: larger than the limit of 1,000 bytes for a message"]


def test_a_file_in_an_index_is_one_message_however_it_is_packed(tmp_path):
    raw = as_mbox(mail("ham", 2))
    (tmp_path / "packed").write_bytes(gzip.compress(raw))
    (tmp_path / "empty").touch()
    (tmp_path / "paper").write_bytes(b"%PDF-1.7\n")
    assert files.read_message(tmp_path / "packed") == raw
    assert files.read_message(tmp_path / "empty") == b""
    with pytest.raises(NbmilterError, match="paper: not a mail message: it is a PDF"):
        files.read_message(tmp_path / "paper")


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
