import pytest

from milter.message.extract import bytes_needed, extract
from milter.message.mime import walk
from tests.message.samples import multipart, page, part

PAGE = '<p>Sign in</p><p hidden>no</p><a href="http://a.example/">now</a>'
DRAWING = '<?xml version="1.0"?><svg><text>Sign in</text><a xlink:href="http://a.example/"><text>now</text></a></svg>'
EVENT = (
    b'BEGIN:VCALENDAR\nBEGIN:VEVENT\nUID:1\nSUMMARY;ALTREP="cid:a":Caf\xc3\n \xa9\\, at noon\n'
    b"description:One\\ntwo\nBEGIN:VALARM\nDESCRIPTION:Reminder\nEND:VALARM\nEND:VEVENT\nEND:VCALENDAR\n"
)


def attached(content, kind, name):
    return part(content, kind, "base64", f'Content-Disposition: attachment; filename="{name}"\n')


@pytest.mark.parametrize(
    "file",
    [
        attached(PAGE, "text/html", "a"),
        attached(PAGE, "application/octet-stream", "a.HTM"),
        attached(PAGE, "text/plain", "=?utf-8?q?a=2Ehtml?="),
        attached(f"<!-- {'x' * 50_000} -->{PAGE}", "application/xhtml+xml", "a"),
        attached(DRAWING, "image/svg+xml", "a"),
    ],
    ids=range(5),
)
def test_an_attached_page_beside_a_stub_is_text(file):
    kept = extract(multipart(file, part("See the file.")))
    assert (kept.text, kept.links) == (b"See the file.\nSign in now", b"http://a.example/")
    assert bytes_needed(walk(file).parts[0]) >= len(file)


def test_an_attached_page_beside_a_whole_message_gives_only_its_links():
    kept = extract(multipart(part("word " * 300), attached(PAGE, "text/html", "a")))
    assert (b"Sign" in kept.text, b"Sign" in kept.hidden, kept.links) == (False, True, b"http://a.example/")


@pytest.mark.parametrize(
    "event",
    [part(EVENT, "text/calendar; charset=utf-8"), attached(EVENT, "application/octet-stream", "a.ics")],
)
def test_an_invitation_shows_its_event(event):
    kept = extract(multipart(part("plain"), page("Invited"), event, subtype="alternative"))
    assert kept.text.decode() == "Invited\nCafé, at noon\nOne\ntwo"


def enclosing(message, encoding):
    return multipart(part("See below."), part(message, "message/rfc822", encoding), boundary="outer")


def test_a_message_attached_in_base64_reads_as_one_attached_plainly():
    letter = multipart(part("Act now"), page(PAGE), headers="From: a@example.org\n")
    plain, encoded = (extract(enclosing(letter, encoding)) for encoding in ("8bit", "base64"))
    assert (encoded.text, encoded.hidden, encoded.links) == (plain.text, plain.hidden, plain.links)
    assert b"Act now" in encoded.text
    assert bytes_needed(walk(enclosing(letter, "base64")).parts[1]) >= 1024 * 1024


@pytest.mark.parametrize(("depth", "is_read"), [(4, True), (5, False)])
def test_base64_messages_within_each_other_are_read_up_to_a_cap(depth, is_read):
    raw = part("Act now")
    for _ in range(depth):
        raw = enclosing(raw, "base64")
    kept = extract(raw)
    assert (b"Act now" in kept.text, b"cut:text" in kept.notes) == (is_read, not is_read)
