"""What spamd answers. Status codes are those of sysexits.h."""

import re

from milter.scoring.judge import Decision
from milter.scoring.verdict import THRESHOLD
from milter.servers.spamd.request import Request

PONG = b"SPAMD/1.5 0 PONG\r\n"
OK = b"SPAMD/1.1 0 EX_OK\r\n"
_BLANK_LINE = re.compile(rb"\r?\n")
_END_OF_HEAD = re.compile(rb"\n\r?\n")

Pieces = list[bytes | memoryview]  # a large message is sent from where it lies


def error(status: int, reason: str) -> bytes:
    return f"SPAMD/1.0 {status} {reason}\r\n".encode()


def scored(request: Request, decision: Decision) -> Pieces:
    body = _body(request, decision)
    # Clients reject and file mail by this line, Exim by its score. In a trial it gives them no cause to.
    score = 0.0 if decision.settings.trial else decision.verdict.shown_score
    head = f"Spam: {decision.acts_as_spam} ; {score} / {THRESHOLD}\r\n\r\n"
    # Exim speaks 1.2, and takes a length before the verdict for an error.
    if request.verb in ("PROCESS", "HEADERS") or (request.verb != "CHECK" and request.version >= (1, 3)):
        head = f"Content-length: {sum(map(len, body))}\r\n{head}"
    return [OK + head.encode(), *body]


def _body(request: Request, decision: Decision) -> Pieces:
    verb, message = request.verb, request.message
    if verb in ("PROCESS", "HEADERS"):
        head, rest = decision.retag(message)
        end = len(message)
        if verb == "HEADERS" and (blank := _BLANK_LINE.match(message) or _END_OF_HEAD.search(message)):
            end = blank.end()
        return [head, memoryview(message)[rest:end]]
    if verb == "SYMBOLS":
        return [f"NBMILTER_{decision.verdict.kind.upper()}".encode()]
    if verb == "REPORT" or (verb == "REPORT_IFSPAM" and decision.acts_as_spam):
        # The report is our headers, so that Exim can add the very same ones.
        return ["".join(f"{name}: {value}\n" for name, value in decision.headers()).encode()]
    return []
