import base64
import io
import json
import random
import tarfile
import tracemalloc
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from milter.training.files import messages
from tests.mail import as_mbox
from tests.saved_mail import LETTER, PACKERS, REPORTER, as_learnt, emlx, forwarded, multipart, wrapped
from tests.site import Site, mail


@pytest.fixture
def read_file(tmp_path):
    """The messages in a file with this content, the complaints, and what was skipped."""

    def read_file(content, name="saved", **options):
        (tmp_path / name).write_bytes(content)
        problems, skipped = [], Counter()
        found = messages([tmp_path / name], problems.append, skipped=skipped, **options)
        return [raw for _, raw in found], problems, skipped

    return read_file


@pytest.mark.parametrize("method", PACKERS)
def test_a_compressed_file_is_its_original_even_if_packed_in_pieces(read_file, method):
    pack = PACKERS[method]
    assert read_file(pack(LETTER)) == ([LETTER], [], {})
    assert read_file(pack(LETTER[:50]) + pack(LETTER[50:])) == ([LETTER], [], {})


@pytest.mark.parametrize("method", PACKERS)
def test_a_compressed_file_that_is_cut_short_is_refused(read_file, method):
    found, [problem], _ = read_file(PACKERS[method](as_mbox(mail("ham", 20)))[:-5])
    assert not found
    assert f"damaged {method} file" in problem


@pytest.mark.parametrize("method", PACKERS)
def test_a_file_that_unpacks_past_the_limit_is_refused_in_little_memory(read_file, method):
    ten_gigabytes = PACKERS[method](b"\n" * 5_000_000) * 2000
    tracemalloc.start()
    found, [problem], _ = read_file(ten_gigabytes, max_bytes=1_000_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert not found
    assert "more than the limit of 1,000,000 bytes" in problem
    assert peak < 30_000_000


@pytest.mark.parametrize(
    "saved",
    [
        emlx,
        lambda raw: emlx(raw).replace(b"\n", b"\r\n"),
        lambda raw: emlx(wrapped(raw)),
        lambda raw: b"%d\n%b" % (len(raw), raw),
        lambda raw: b"%d\n%bbplist00\xd1\x01" % (len(raw), raw),
    ],
)
def test_an_emlx_file_is_its_message(read_file, saved):
    raw = LETTER + b'<?xml version="1.0"?>\n<plist>in the text</plist>\n'
    [found], _, _ = read_file(saved(raw))
    assert as_learnt(found) == as_learnt(raw)


def test_a_partial_emlx_gets_its_attachments_back(read_file, tmp_path):
    contents = {str(part): b"\0file %d" % part for part in range(2, 12)}
    head = b"Content-Type: application/pdf\nContent-Transfer-Encoding: base64\n"
    whole = multipart(REPORTER, b"\nHi", *(head + b"\n" + base64.encodebytes(c) for c in contents.values()))
    partial = emlx(multipart(REPORTER, b"\nHi", *[head + b"X-Apple-Content-Length: 13\n\n"] * len(contents)))
    (tmp_path / "Messages").mkdir()
    for part, content in contents.items():
        [found], _, _ = read_file(partial, "Messages/7.partial.emlx")
        assert as_learnt(found)[0] != as_learnt(whole)[0]
        (folder := tmp_path / "Attachments/7" / part).mkdir(parents=True)
        (folder / "a.pdf").write_bytes(content)
    [found], _, _ = read_file(partial, "Messages/7.partial.emlx")
    assert as_learnt(found)[0] == as_learnt(whole)[0]


def test_mail_deleted_in_apple_mail_is_skipped(read_file):
    assert read_file(emlx(LETTER, flags=8590195715)) == ([], [], {"deleted in Apple Mail": 1})


@pytest.mark.parametrize(
    ("headers", "label", "reason"),
    [
        (b"X-Mozilla-Status: 0009", None, "deleted in Thunderbird"),
        (b"X-Account-Key: account1\nX-Mozilla-Status: 101B", "spam", "deleted in Thunderbird"),
        (b"X-Mozilla-Status: 0001\nX-Mozilla-Status2: 00200000", "ham", "deleted in Thunderbird"),
        (b"X-Mozilla-Status: 8001\nX-Mozilla-Status2: 00000008", "ham", None),
        (b"X-Mozilla-Status: 0001\nX-Mozilla-Status: 0008", "spam", None),
        (b"Received: by mx\nX-Mozilla-Status: 0008\nX-Gmail-Labels: Inbox", "spam", None),
        (b"Received: by mx\nX-Mozilla-Status: 0008", "ham", "deleted in Thunderbird"),
        (b"Status: RO\nX-Status: AD", "ham", "deleted in an mbox"),
        (b"X-IMAP: 1799056800 0000000012", "ham", "holding an IMAP server's own data"),
        (b"X-IMAPbase: 1799056800 0000000012\nX-Status: F", "ham", None),
        (b"X-Gmail-Labels: Unread,\n Spam", "ham", "labelled Spam by Gmail"),
        (b"X-Gmail-Labels: =?UTF-8?Q?Spam,Ge=C3=B6ffnet?=", "ham", "labelled Spam by Gmail"),
        (b"X-Gmail-Labels: =?UTF-8?B?0KHQv9Cw0Lw=?=", "ham", "labelled Spam by Gmail"),
        (b'X-Gmail-Labels: Inbox,Not Spam,"Eggs,Spam"', "ham", None),
        (b"X-Gmail-Labels: Trash,Opened", "ham", "deleted in Gmail"),
        (b"X-Gmail-Labels: Archived", "spam", "not labelled Spam by Gmail"),
        (b"X-Gmail-Labels: Spam,Trash", "spam", None),
        (b"X-Gmail-Labels: Spam", None, None),
    ],
)
@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_what_a_mail_program_marked_is_skipped_and_counted(read_file, headers, label, reason, line_end):
    mbox = as_mbox([headers + b"\n" + LETTER, LETTER + headers + b"\n"]).replace(b"\n", line_end)
    found, problems, skipped = read_file(mbox, label=label)
    assert (len(found), problems, skipped) == ((1, [], {reason: 1}) if reason else (2, [], {}))


def tar_of_a_maildir_file():
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as tar:
        tar.addfile(tarfile.TarInfo("1.M1P1.host:2,S"))
    return archive.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "kind"),
    [
        ("a", b" \r\n", "empty"),
        ("a", PACKERS["gzip"](b""), "empty"),
        ("a", LETTER.decode().encode("utf-16"), "UTF-16"),
        ("a", LETTER.decode().encode("utf-16-le"), "UTF-16"),
        ("a", random.Random(1).randbytes(300).replace(b"\0", b""), "binary"),
        ("a", b"%PDF-1.4\n1 0 obj\n", "a PDF"),
        ("a", b"3 V1799056800 N3 G0a1b\n1 :1.M1P1.host\n", "a list of an IMAP server's UIDs"),
        ("a", b"1 1799056800 3\n1 1.M1P1.host\n", "a list of an IMAP server's UIDs"),
        ("a", b"1001\n1002\n", "a list of UIDs"),
        ("a", b"ab:\0\x01", "binary"),
        ("mail.log", b"2027-01-04T10:00:00 mx postfix: connect\n", "a mail program's own file"),
        ("a", b'// <!-- <mdb:mork:z v="1.4"/> -->\n', "Thunderbird's index"),
        ("a", b"spam ../data/1\nham ../data/2\n", "an index of messages"),
        ("a", b'{"subject": "a"}\n', "JSON"),
        ("a", b"BEGIN:VCARD\nFN:Ann\n", "a calendar or an address card"),
        ("a", PACKERS["gzip"](tar_of_a_maildir_file()), "an archive"),
        ("u.1", b"2 M1e C6b391000\n\x01\x02N          0000000000000080\n" + LETTER, "in Dovecot's dbox"),
        ("subscriptions", b"V\t2\n\nJunk\n", "a mail program's own file"),
        ("notes.csv", b"a,b\n1,2\n", "a .csv file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_mail_is_refused_by_name(read_file, name, content, kind):
    found, [problem], _ = read_file(content, name)
    assert not found
    assert f"{name}: not a mail message: it is {kind}" in problem


@pytest.mark.parametrize(
    "text",
    [
        b"Subject: a\n\n\0\x01\x02",
        b"Ok see you at 5",
        b"2 for 1 today\n",
        b"spam and eggs\nham and eggs\n",
        b"<p>Buy now</p>",
        "今週の特価".encode("iso-2022-jp"),
        "本周特价".encode("gbk"),
    ],
)
@pytest.mark.parametrize("name", ["17", "17.txt", "17.eml"])
def test_plain_text_and_mail_with_few_headers_are_mail(read_file, text, name):
    assert read_file(text, name) == ([text], [], {})


def test_a_report_gives_its_attached_messages_unwrapped_or_a_complaint(read_file):
    other = mail("spam", 1)[0]
    report = b"X-Gmail-Labels: Inbox\n" + wrapped(forwarded(wrapped(LETTER), other))
    found, [problem], _ = read_file(as_mbox([report, LETTER]), attached=True, label="spam")
    assert [as_learnt(raw) for raw in found] == [as_learnt(LETTER), as_learnt(other)]
    assert "saved:2: no message is attached" in problem


@pytest.mark.parametrize("name", [b'filename="=?utf-8?B?w6QuZW1s?="', b'filename*0="a.e"; filename*1="ml"'])
def test_an_attached_file_is_a_message_however_its_name_is_written(read_file, name):
    report = multipart(REPORTER, b"Content-Disposition: attachment; %b\n\n%b" % (name, LETTER))
    assert read_file(report, attached=True) == ([LETTER], [], {})


def test_a_filter_trained_on_saved_mail_equals_one_trained_on_the_originals(tmp_path):
    plain, site = Site(tmp_path / "plain.db").train(30), Site(tmp_path / "saved.db")
    (junk := tmp_path / "Junk/cur").mkdir(parents=True)
    for number, raw in enumerate(mail("spam", 30)):
        pack = list(PACKERS.values())[number % 4]
        (junk / f"{number:02}:2,S").write_bytes(pack(wrapped(raw)))
    kept = [b">From - Mon Jan 04 2027 10:00:05\nX-Mozilla-Status: 0001\n" + raw for raw in mail("ham", 30)]
    deleted = [b"X-Mozilla-Status: 0009\n" + raw for raw in mail("spam", 30)]
    (tmp_path / "Inbox.xz").write_bytes(PACKERS["xz"](as_mbox(kept + deleted)))
    site.run("learn", "spam", junk.parent)
    site.run("learn", "ham", tmp_path / "Inbox.xz")
    assert site.counts() == (30, 30)
    assert site.scores() == plain.scores()


def test_check_says_what_it_skipped_and_numbers_the_rest_as_they_lie(nbmilter):
    result = nbmilter("check", "--json", "-", input=as_mbox([b"X-Mozilla-Status: 0008\n" + LETTER, LETTER]))
    assert (result.exit_code, json.loads(result.stdout)["path"]) == (0, "-:2")
    assert "Skipped 1 deleted in Thunderbird." in result.stderr


@pytest.mark.parametrize("command", [["check"], ["explain"], ["learn", "ham"]])
def test_commands_refuse_an_empty_folder_an_empty_file_and_a_pdf_alike(nbmilter, tmp_path, command):
    (folder := tmp_path / "folder").mkdir()
    for content, cause in ((None, "no messages in"), (b"", "it is empty"), (b"%PDF-1.7\n", "it is a PDF")):
        if content is not None:
            (folder / "file").write_bytes(content)
        result = nbmilter(*command, folder)
        assert (result.exit_code, result.stdout) == (1, "")
        assert cause in result.stderr


MARKED = b"X-Mozilla-Status: 0001\nX-Gmail-Labels: =?UTF-8?Q?Spam,=C3=A5?=\n" + LETTER
SAVED = [emlx(MARKED), as_mbox([MARKED, forwarded(MARKED)]), *(pack(MARKED) for pack in PACKERS.values())]


@pytest.mark.parametrize("saved", SAVED, ids=["emlx", "mbox", *PACKERS])
@given(st.lists(st.tuples(st.integers(0, 250), st.integers(0, 9), st.binary(max_size=4))), st.booleans())
def test_a_damaged_file_is_read_counted_or_refused(read_file, saved, edits, attached):
    damaged = bytearray(saved)
    for at, replaced, piece in edits:
        damaged[at : at + replaced] = piece
    assert any(read_file(damaged, label="spam", attached=attached))


@pytest.mark.parametrize(
    ("count", "last", "learnt"),
    [(30, "Levélszemét", 0), (30, "Spam", 30), (30, "Inbox", 31), (3, "Munka", 4)],
)
def test_googles_export_with_no_known_label_is_not_learnt_as_ham(read_file, count, last, learnt):
    labels = ["Beérkező levelek"] * count + [last]
    export = as_mbox([f"X-Gmail-Labels: {each}\n".encode() + LETTER for each in labels])
    found, problems, _ = read_file(export, label="ham")
    assert len(found) == learnt
    assert ["unknown language" in problem for problem in problems] == ([] if learnt else [True])
    assert len(read_file(export)[0]) == len(labels)
