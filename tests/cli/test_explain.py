import json

import pytest

from tests.mail import as_mbox, demo_mail


def test_the_strongest_tokens_and_the_remainder_add_up_to_the_score_of_check(nbmilter, trained_db):
    mbox = as_mbox(demo_mail("unseen-spam")[:2] + demo_mail("unseen-ham")[:2])
    checked = nbmilter("check", "--json", "-", input=mbox).stdout.splitlines()
    explained = nbmilter("explain", "--json", "--top", 3, "-", input=mbox).stdout.splitlines()
    assert len(explained) == 4
    for verdict, evidence in zip(map(json.loads, checked), map(json.loads, explained), strict=True):
        points = [token["points"] for token in evidence["tokens"]]
        assert [each > 0 for each in points] == [True] * 3 + [False] * 3
        assert sum(points) + evidence["remainder"] == pytest.approx(verdict["score"], abs=1e-3)


def test_the_table_of_evidence_adds_up_and_cannot_steer_a_terminal(nbmilter, trained_db):
    raw = b"Subject: prize\n\nclaim \x1b]0;title\x07 your cash\n"
    nbmilter("learn", "spam", "-", input=raw)
    lines = nbmilter("explain", "--top", 1000, "-", input=raw).stdout.splitlines()
    *parts, score = [float(line.split()[0]) for line in lines[3 : lines.index("", 3)]]
    assert sum(parts) == pytest.approx(score, abs=0.05)
    assert any(" prize (+" in line for line in lines)
    assert all(line.isprintable() for line in lines)


def test_a_sender_in_the_sentence_cannot_steer_a_terminal(nbmilter, trained_db):
    nbmilter("block", "@example.org", "--user", "\x1b[2Jbob")
    output = nbmilter("explain", "--user", "\x1b[2Jbob", "-", input=b"From: a@example.org\n\nHello").stdout
    assert "bob's rule blocks @example.org" in output
    assert all(line.isprintable() for line in output.splitlines())


def test_explain_says_what_an_untrained_model_lacks(nbmilter):
    assert "10 more spam and 10 more ham" in nbmilter("explain", "-", input=b"Subject: a\n\nb").stdout
