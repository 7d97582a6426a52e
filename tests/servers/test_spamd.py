import zlib

import pytest

from milter.config import Settings
from milter.scoring.judge import Decision
from milter.scoring.verdict import Verdict
from milter.servers.service import TooLarge
from milter.servers.spamd.replies import scored
from milter.servers.spamd.request import BadRequest, RequestReader
from tests.harness.wire import FORGED, HAM
from tests.mail import tag
from tests.servers.sessions import connect, service

CAUGHT = Verdict("spam", 7.54, 0.99)
NEARLY = Verdict("unsure", 4.99, 0.9)


def reader():
    return RequestReader(connect(service(limits={"message_mb": 1})).hold)


def request(verb, message=HAM, version=b"1.5", headers=b""):
    return b"%s SPAMC/%s\r\n%sContent-length: %d\r\n\r\n%s" % (verb, version, headers, len(message), message)


def reply(data, verdict=CAUGHT, subject_tag="", trial=False):
    decision = Decision(verdict, Settings(subject_tag=subject_tag, trial=trial))
    return b"".join(scored(reader().feed(data), decision))


def test_a_request_ends_at_its_length():
    read = reader().feed(request(b"CHECK", headers=b"USER:  alice \r\nUnknown: x\r\n") + b"more")
    assert (read.verb, read.headers["user"], read.message) == ("CHECK", "alice", HAM)


def test_a_request_without_a_length_ends_with_the_input():
    reading = reader()
    assert reading.feed(b"CHECK SPAMC/1.2\n\n" + HAM) is None
    assert reading.finish().message == HAM


def test_a_compressed_message_is_inflated():
    assert reader().feed(request(b"CHECK", zlib.compress(HAM), headers=b"Compress: zlib\r\n")).message == HAM


@pytest.mark.parametrize(
    "data",
    [
        b"CHECK SPAMC/1.5\r\nContent-length: 1048577\r\n\r\n",
        b"CHECK SPAMC/1.5\r\n\r\n" + bytes(2**20 + 1),
        request(b"CHECK", zlib.compress(bytes(2**23)), headers=b"Compress: zlib\r\n"),
    ],
    ids=["announced", "unannounced", "compressed"],
)
def test_too_large_a_message_is_refused_before_its_end(data):
    with pytest.raises(TooLarge):
        reader().feed(data)


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (b"GET / HTTP/1.1\r\n", "not a spamd request"),
        (b"CHECK SPAMC/1.5\r\nUser\r\n\r\n", "no colon"),
        (b"CHECK SPAMC/1.5\r\nContent-length: -1\r\n\r\n", "not a number"),
        (b"CHECK SPAMC/1.5\r\n" + b"A: b\r\n" * 2000, "over 8192 bytes"),
        (request(b"CHECK")[:-1], "cut short"),
        (b"CHECK SPAMC/1.5\r\n", "cut short"),
        (request(b"CHECK", zlib.compress(HAM)[:-5], headers=b"Compress: zlib\r\n"), "cut short"),
        (request(b"CHECK", headers=b"Compress: zlib\r\n"), "not zlib data"),
        (request(b"CHECK", headers=b"Compress: xz\r\n"), "only zlib"),
    ],
    ids=range(9),
)
def test_nonsense_is_named(data, complaint):
    reading = reader()
    with pytest.raises(BadRequest, match=complaint):
        reading.feed(data) or reading.finish()


def test_ham_is_never_rounded_up_to_the_threshold():
    assert reply(request(b"CHECK"), NEARLY) == b"SPAMD/1.1 0 EX_OK\r\nSpam: False ; 4.9 / 5.0\r\n\r\n"


def test_a_trial_gives_a_client_no_cause_to_act_but_reports_its_verdict():
    answer = reply(request(b"REPORT", version=b"1.2"), trial=True)
    assert answer.startswith(b"SPAMD/1.1 0 EX_OK\r\nSpam: False ; 0.0 / 5.0\r\n\r\nX-Nbmilter-Status: Yes")


def test_exim_gets_the_verdict_with_no_length_before_it():
    answer = reply(request(b"REPORT", version=b"1.2"))
    assert answer.startswith(b"SPAMD/1.1 0 EX_OK\r\nSpam: True ; 7.5 / 5.0\r\n\r\nX-Spam-Status: Yes")


@pytest.mark.parametrize(
    ("verb", "message", "verdict", "body"),
    [
        (b"PROCESS", FORGED + HAM, CAUGHT, tag(HAM, CAUGHT.headers(), "[SPAM]")),
        (b"PROCESS", HAM, NEARLY, tag(HAM, NEARLY.headers())),
        (b"HEADERS", FORGED + HAM, CAUGHT, tag(HAM, CAUGHT.headers(), "[SPAM]").partition(b"Are you")[0]),
        (b"HEADERS", b"\nbody\n\nmore\n", NEARLY, tag(b"\n", NEARLY.headers())),
        (b"HEADERS", b"A: b\n", NEARLY, tag(b"A: b\n", NEARLY.headers())),
        (b"SYMBOLS", HAM, NEARLY, b"NBMILTER_UNSURE"),
        (b"REPORT", HAM, NEARLY, tag(b"", NEARLY.headers())),
        (b"REPORT_IFSPAM", HAM, CAUGHT, tag(b"", CAUGHT.headers())),
        (b"REPORT_IFSPAM", HAM, NEARLY, b""),
    ],
    ids=range(9),
)
def test_each_verb_gets_its_body_and_length(verb, message, verdict, body):
    head, _, sent = reply(request(verb, message), verdict, "[SPAM]").partition(b"\r\n\r\n")
    assert sent == body
    assert b"\r\nContent-length: %d\r\n" % len(body) in head
