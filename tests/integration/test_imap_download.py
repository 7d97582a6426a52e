"""Large messages are read as if whole, without their attachments being downloaded."""

import random
from email.message import EmailMessage
from email.policy import SMTP

import pytest

from milter.imap import download
from milter.message.extract import read
from tests.harness.dovecot import Dovecot
from tests.harness.person import Person, letter


def message(*attachments, text="Before the attachments.", after="After the attachments."):
    built = EmailMessage(SMTP)
    built["Subject"] = "large"
    if text:
        built.set_content(text)
    for number, each in enumerate(attachments):
        if isinstance(each, int):
            content = random.Random(number).randbytes(each)
            built.add_attachment(content, "application", "pdf", filename=f"{number}.pdf")
        else:
            built.add_attachment(each)
    if after:
        built.add_attachment(after, disposition="inline")
    return built


def alone(size):
    built = message(text=None, after=None)
    built.set_content(bytes(size), "image", "png")
    return built


def fetched(person, raw):
    person.put("INBOX", raw)
    person.imap.select_folder("INBOX", readonly=True)
    ((got,),) = download.download(person.imap, person.imap.search()[-1:])
    return got.raw


@pytest.mark.parametrize(
    "build",
    [
        lambda: message(3_000_000).as_bytes(),
        lambda: message(3_000_000, text=None).as_bytes(),
        lambda: message(3_000_000, after=None).as_bytes(),
        lambda: message(*[150_000] * 20).as_bytes(),
        lambda: message(message(2_000_000, after="Inside."), 1_000_000).as_bytes(),
        lambda: message("a line of a log\n" * 600_000).as_bytes(),
        lambda: message(3_000_000, text="Long before.\n" * 8000).as_bytes(),
        lambda: message(3_000_000, after=None).as_bytes()[:-1000],
        lambda: alone(3_000_000).as_bytes(),
    ],
    ids=["between", "first", "last", "many", "nested", "text", "late", "unclosed", "alone"],
)
def test_a_large_message_reads_the_same_from_a_fraction_of_its_bytes(person, build):
    raw = build()
    assert read(fetched(person, raw)) == read(raw)
    person.put("Junk", raw)
    assert person.downloads("retrain")[1] < 2 * len(raw) / 5  # of both copies
    assert person.label(raw) == "ham"


@pytest.mark.parametrize("extra", [-1, 0, 1])
@pytest.mark.parametrize("size", [download.HEAD, download.SMALL, download.HEAD + download.SMALL])
def test_text_of_any_length_arrives_whole(person, size, extra):
    raw = (letter() + b"word\r\n" * size)[: size + extra - 1] + b"!"
    raw = raw.replace(b"\r!", b"!!")
    assert fetched(person, raw) == raw


@pytest.mark.parametrize("error", [-5000, 5000, 10**9])
def test_a_server_that_gives_wrong_sizes_costs_no_text(person, monkeypatch, error):
    real = download._part_sizes
    monkeypatch.setattr(
        download, "_part_sizes", lambda *args: {n: size + error for n, size in real(*args).items()}
    )
    raw = message(500_000).as_bytes()
    assert read(fetched(person, raw)) == read(raw)
    assert b"After the attachments" in read(raw).extract.text


@pytest.mark.parametrize("failure", ["disconnect-immediately", "no-after"])
def test_messages_that_the_server_cannot_read_do_not_hold_up_the_rest(tmp_path, failure):
    with Dovecot(extra=f"imap_fetch_failure = {failure}") as dovecot:
        person = Person(dovecot, tmp_path)
        mail = [person.put("Junk", letter()) for _ in range(11)]
        for file in (dovecot.folder / "mail" / person.address / "Maildir/.Junk").glob("*/*"):
            if read(file.read_bytes()) in map(read, mail[1::2]):
                file.chmod(0)
        assert "5 not given by the server" in person.run("retrain").stdout
    assert [person.label(raw) for raw in mail] == ["spam", None] * 5 + ["spam"]
