import struct
from types import SimpleNamespace

import pytest

from milter.message.extract import extract
from milter.scoring.verdict import UNSCORED, Verdict
from milter.servers.milter.wire import ProtocolError
from tests.harness.milter_client import edited, greeting, negotiation, packet, replies, transaction
from tests.harness.wire import FORGED, HAM, SPAM, verdict_of
from tests.mail import tag
from tests.servers.sessions import Answered, connect, service

CONTINUE = (b"c", b"")
CAUGHT = Verdict("spam", 7.5, 0.99)


class Spy(SimpleNamespace):
    """A model that calls everything spam, and remembers what it was last shown."""

    def verdicts(self, extracts, users, naming):
        [self.extract], [self.users] = extracts, users
        return [CAUGHT]


def started(running, *hello):
    conversation = Answered(connect(running))
    conversation.receive(negotiation() + greeting(*hello))
    return conversation


def send(conversation, raw, **options):
    return replies(conversation.receive(b"".join(transaction(raw, **options))))


def test_only_the_end_of_a_message_is_answered():
    conversation = started(service())
    *steps, end = transaction(HAM)
    assert not any(conversation.receive(step) for step in steps)
    assert [letter for letter, _ in replies(conversation.receive(end))] == [b"i"] * 5 + [b"c"]


def test_an_old_mail_server_gets_every_reply_and_adds_the_space_itself():
    conversation = Answered(connect(service(Spy(), "[SPAM]")))
    [(_, agreed)] = replies(conversation.receive(negotiation(options=0x7F, version=2)))
    assert struct.unpack("!III", agreed) == (2, 0x11, 0)
    *steps, end = transaction(HAM, leading_space=False)
    for step in steps:
        assert replies(conversation.receive(step)) == ([] if step[4:5] == b"D" else [CONTINUE])
    assert edited(HAM, replies(conversation.receive(end)), b" ") == tag(HAM, CAUGHT.headers(), "[SPAM]")


@pytest.mark.parametrize(
    "raw",
    [
        HAM,
        FORGED + HAM,
        HAM.replace(b"Lunch", b"[SPAM] Lunch"),
        HAM.replace(b"Subject: Lunch", b"SUBJECT:\r\n\tLunch\r\n at noon\r\nSubject: again"),
        HAM.replace(b"Subject: Lunch\r\n", b""),
        HAM.replace(b"Subject: Lunch", b"Subject:"),
        HAM.replace(b"Lunch", b"D\xe9jeuner") + b"\0\xff" * 100_000,
    ],
    ids=range(7),
)
def test_the_edits_and_the_evidence_are_those_of_the_other_interfaces(raw):
    model = Spy()
    edits = send(started(service(model, "[SPAM]")), raw)
    assert edited(raw, edits) == tag(raw, CAUGHT.headers(), "[SPAM]")
    assert model.extract == extract(raw, "[SPAM]")


def test_ham_keeps_its_subject():
    assert edited(HAM, send(started(service(subject_tag="[SPAM]")), HAM)).endswith(HAM)


@pytest.mark.parametrize(
    ("address", "name", "written"),
    [
        (b"203.0.113.9", b"out.example.org", b"out.example.org [203.0.113.9]"),
        (b"203.0.113.9", b"[203.0.113.9]", b"unknown [203.0.113.9]"),
        (b"2001:db8::9", b"out.example.org", b"out.example.org [IPv6:2001:db8::9]"),
        (b"IPv6:2001:db8::9", b"[IPv6:2001:db8::9]", b"unknown [IPv6:2001:db8::9]"),
    ],
)
def test_the_connection_stands_in_for_the_newest_received_line(address, name, written):
    model = Spy()
    send(started(service(model), address, name), HAM)
    received = b"Received: from client.example.org (%s)\r\n\tby mx.example.test (Postfix)\r\n" % written
    assert model.extract == extract(received + HAM) != extract(HAM)


@pytest.mark.parametrize(
    ("recipients", "users"),
    [
        ([b"<Alice+news@example.test>"], ("alice@example.test",)),
        ([b"<alice@example.test>", b"<ALICE+x@example.test>"], ("alice@example.test",)),
        ([b"<alice@example.test>", b"<carol@example.test>"], ("alice@example.test", "carol@example.test")),
    ],
)
def test_the_model_hears_of_every_user(recipients, users):
    model = Spy()
    send(started(service(model)), HAM, recipients=recipients)
    assert model.users == users


def test_authenticated_mail_only_loses_its_forged_headers_but_the_next_message_is_scored():
    conversation = started(service(reject_score=5))
    assert send(conversation, SPAM, login=b"bob") == [CONTINUE]
    assert edited(FORGED + SPAM, send(conversation, FORGED + SPAM, login=b"bob")) == SPAM
    assert send(conversation, SPAM) == [(b"y", b"550 5.7.1 Message rejected as spam\0")]


def test_authenticated_mail_is_scored_on_request():
    edits = send(started(service(score_authenticated=True)), SPAM, login=b"bob")
    assert verdict_of(edited(SPAM, edits)) == "spam"


@pytest.mark.parametrize(("reject_score", "letter"), [(None, b"c"), (7.6, b"c"), (7.5, b"y")])
def test_spam_is_rejected_from_the_reject_score_up(reject_score, letter):
    assert send(started(service(Spy(), reject_score=reject_score)), HAM)[-1][0] == letter


def test_without_a_model_mail_passes_with_no_forged_header():
    assert edited(FORGED + SPAM, send(started(service(None)), FORGED + SPAM)) == tag(SPAM, UNSCORED.headers())


@pytest.mark.parametrize("raw", [HAM + b"x" * 2**20, b"X-Spam-A: 1\r\n" * 1001 + HAM], ids=["size", "forged"])
def test_a_message_past_a_limit_is_refused_and_the_next_is_served(raw):
    conversation = started(service(limits={"message_mb": 1}))
    [(letter, text)] = send(conversation, raw)
    assert (letter, text[:10]) == (b"y", b"552 5.3.4 ")
    assert send(conversation, HAM)[-1] == CONTINUE


def test_a_trial_lets_a_message_past_a_limit_by():
    assert send(started(service(trial=True, limits={"message_mb": 1})), HAM + b"x" * 2**20) == [CONTINUE]


def test_full_memory_defers():
    running = service(limits={"message_mb": 1, "memory_mb": 1})
    connect(running).hold(2**20)
    [(_, text)] = send(started(running), HAM + b"x" * 100_000)
    assert text.startswith(b"452 4.3.1 too much mail in memory")


def test_an_aborted_message_leaves_nothing_behind():
    running = service(Spy())
    conversation = started(running)
    conversation.receive(b"".join(transaction(FORGED + SPAM + b"x" * 100_000)[:-1]))
    assert running.counters.total("bytes") > 100_000
    conversation.receive(packet(b"A"))
    assert running.counters.total("bytes") == 0
    assert edited(HAM, send(conversation, HAM)) == tag(HAM, CAUGHT.headers())


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (b"EHLO example.org\r\n", "not the milter protocol"),
        (b"\0" * 5, "claims 0 bytes"),
        (packet(b"E"), "unexpected command 'E'"),
        (packet(b"O", data=b"short"), "add and change headers"),
        (negotiation(actions=1), "add and change headers"),
        (negotiation() + packet(b"\n"), r"unexpected command '\\n'"),
    ],
)
def test_nonsense_is_named(data, complaint):
    with pytest.raises(ProtocolError, match=complaint):
        Answered(connect(service())).receive(data)


def test_a_mail_server_may_be_silent_through_a_slow_upload_but_a_stranger_may_not():
    running, reasons = service(), []
    postfix, stranger = (connect(running, hang_up=reasons.append) for _ in range(2))
    Answered(postfix).receive(negotiation())
    for session in (postfix, stranger):
        session.active_at -= 7100
    running.sweep()
    assert running.sessions == {postfix}
    postfix.active_at -= 101
    running.sweep()
    assert reasons == ["idle for too long"] * 2
