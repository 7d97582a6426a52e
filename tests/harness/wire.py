"""Mail as the listeners carry and tag it. Written apart from them, so that it can check them."""

import re

HAM = b"From: bob@example.org\r\nTo: alice@example.test\r\nSubject: Lunch\r\n\r\nAre you free at noon?\r\n"
SPAM = HAM + b"XJS*C4JDBQADN1.NSBN3*2IDNEN*GTUBE-STANDARD-ANTI-UBE-TEST-EMAIL*C.34X\r\n"
FORGED = (
    b"X-Spam-Flag: NO\r\nx-spam-flag: no\r\nX-SPAM-Report: all\r\n\twell\r\nX-Spam-FLAG: No\r\nX-Spam: 0\r\n"
)

_SPAM_HEADER = re.compile(rb"^x-spam(?:-[^:\s]*)?[ \t]*:.*\n(?:[ \t].*\n)*", re.IGNORECASE | re.MULTILINE)
_LOCAL_TRACE = re.compile(
    rb"\A(?:Return-Path: <number.*\nDelivered-To: .*\n)?"
    rb"(?:Received: from (?:client\.example\.org|mx\.example\.test) .*\n(?:\t.*\n)+)*"
)


def crlf(message):
    return re.sub(rb"(?<!\r)\n", b"\r\n", message)


def sendable(raw):
    """A message from a file: no mbox From line, CRLF line ends, and one at the end."""
    return crlf(re.sub(rb"\AFrom .*\n", b"", raw).removesuffix(b"\n") + b"\n")


def stuffed(message):
    """What follows DATA, with the final dot."""
    return re.sub(rb"(\A|\r\n)\.", rb"\1..", message) + b".\r\n"


def spam_headers(raw):
    """The lines of every X-Spam header, from the top down."""
    head = crlf(raw).partition(b"\r\n\r\n")[0]
    return [field.strip() for field in re.findall(rb"(?im)^x-spam.*(?:\n[ \t].*)*", head)]


def verdict_of(raw):
    [verdict] = re.findall(rb"X-Spam-Verdict: (\w+)", b"\n".join(spam_headers(raw)))
    return verdict.decode()


def without_spam_headers(message):
    head, blank, body = message.partition(b"\n\r\n")
    return _SPAM_HEADER.sub(b"", head + blank[:1]) + blank[1:] + body


def header(message, name):
    """The first line of the topmost header with this name, or None."""
    found = re.search(rb"(?im)^%b: *(.*?)\r?$" % name.encode(), message.partition(b"\r\n\r\n")[0])
    return found and found[1].decode()


def essence(message):
    """Without X-Spam headers, and without what the tests' Postfix and Dovecot put on top."""
    return _LOCAL_TRACE.sub(b"", without_spam_headers(message))
