"""What spamd answers. Status codes are those of sysexits.h."""

import re

from milter.message.tagging import retag_head
from milter.scoring.verdict import THRESHOLD, Verdict
from milter.servers.spamd.request import Request

PONG = b"SPAMD/1.5 0 PONG\r\n"
OK = b"SPAMD/1.1 0 EX_OK\r\n"
_BLANK_LINE = re.compile(rb"\r?\n")
_END_OF_HEAD = re.compile(rb"\n\r?\n")

Pieces = list[bytes | memoryview]  # a large message is sent from where it lies


def error(status: int, reason: str) -> bytes:
    return f"SPAMD/1.0 {status} {reason}\r\n".encode()


def scored(request: Request, verdict: Verdict, subject_tag: str) -> Pieces:
    body = _body(request, verdict, subject_tag if verdict.is_spam else "")
    head = f"Spam: {verdict.is_spam} ; {verdict.shown_score} / {THRESHOLD}\r\n\r\n"
    # Exim speaks 1.2, and takes a length before the verdict for an error.
    if request.verb in ("PROCESS", "HEADERS") or (request.verb != "CHECK" and request.version >= (1, 3)):
        head = f"Content-length: {sum(map(len, body))}\r\n{head}"
    return [OK + head.encode(), *body]


def _body(request: Request, verdict: Verdict, subject_tag: str) -> Pieces:
    verb, message = request.verb, request.message
    if verb in ("PROCESS", "HEADERS"):
        head, rest = retag_head(message, verdict.headers(), subject_tag)
        end = len(message)
        if verb == "HEADERS" and (blank := _BLANK_LINE.match(message) or _END_OF_HEAD.search(message)):
            end = blank.end()
        return [head, memoryview(message)[rest:end]]
    if verb == "SYMBOLS":
        return [f"NBMILTER_{verdict.kind.upper()}".encode()]
    if verb == "REPORT" or (verb == "REPORT_IFSPAM" and verdict.is_spam):
        # The report is our headers, so that Exim can add the very same ones.
        return ["".join(f"{name}: {value}\n" for name, value in verdict.headers()).encode()]
    return []
