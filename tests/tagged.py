"""Messages with a known verdict, and a plain reading of tagged ones."""

import re

HAM = b"From: bob@example.org\r\nTo: alice@example.test\r\nSubject: Lunch\r\n\r\nAre you free at noon?\r\n"
SPAM = HAM + b"XJS*C4JDBQADN1.NSBN3*2IDNEN*GTUBE-STANDARD-ANTI-UBE-TEST-EMAIL*C.34X\r\n"
FORGED = (
    b"X-Spam-Flag: NO\r\nx-spam-flag: no\r\nX-SPAM-Report: all\r\n\twell\r\nX-Spam-FLAG: No\r\nX-Spam: 0\r\n"
)


def crlf(raw):
    return re.sub(rb"\r?\n", b"\r\n", raw)


def spam_headers(raw):
    """The lines of every X-Spam header, from the top down."""
    head = crlf(raw).partition(b"\r\n\r\n")[0]
    return [field.strip() for field in re.findall(rb"(?im)^x-spam.*(?:\n[ \t].*)*", head)]


def verdict_of(raw):
    [verdict] = re.findall(rb"X-Spam-Verdict: (\w+)", b"\n".join(spam_headers(raw)))
    return verdict.decode()
