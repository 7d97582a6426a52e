"""Filling a history without a daemon."""

import time

from milter.message.extract import read
from milter.scoring.verdict import Verdict
from milter.store.history.entry import Entry, Record

ANN, BOB = "ann@example.org", "bob@example.org"


def message(subject="Lunch", sender="carol@example.net", text="Noon?"):
    return f"From: {sender}\r\nSubject: {subject}\r\n\r\n{text}\r\n".encode()


def entry(raw=None, verdict="ham", users=(ANN,), days_ago=0.0, **record):
    reading, spam = read(raw or message()), verdict == "spam"
    record = Record(Verdict(verdict, 9.0 if spam else -3.0, float(spam)), users, "milter", **record)
    return Entry(time.time() - days_ago * 86400, reading.identity, reading.extract, record)
