"""What the site's own servers found out about a sender: their Authentication-Results (RFC 8601).

Anybody can write such a header, with any id, so one is believed only where the site's servers put theirs:
in one run, above the author's headers, and no lower than just under the Received header of the hop that
brought the mail in. OpenDKIM and OpenDMARC write under that header; other servers write above it.
"""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from milter.message.addresses import canonical_domain
from milter.message.comments import without_comments
from milter.message.mime import Fields
from milter.message.received import public_hop

MAX_RESULTS = 10  # of one method
MAX_PARSED = 16 * 1024  # characters in all. A header past them can still fail a message, but not pass it
_HEADER_COST = 1000  # so that many short headers use that up too

_NAME = b"authentication-results"
# Subject is not among them: our subject tag adds one at the top of a message that has none.
_AUTHORS_HEADERS = frozenset(b"from sender reply-to to cc date message-id mime-version content-type".split())
_WRITTEN_BY_VERIFIERS = (
    _NAME,
    b"received-spf",
    b"dkim-filter",
    b"dmarc-filter",
    b"arc-",
    b"x-spam",
    b"x-virus",
)
# Comments may come before the id, and OpenDKIM can add "/" and the queue id after it.
_ID = re.compile(r'(?:\s*+\((?:[^()]++|\([^()]*+\)){0,9}\)){0,9}\s*+"?([^\s";/(]*+)')
_QUOTED = r'"[^"]*+"'
_STATEMENT = re.compile(rf'(?:[^";]++|{_QUOTED})+', re.DOTALL)
_RESULT = re.compile(r"\s*+(spf|dkim|dmarc)\s*+(?:/\s*+\d++\s*+|)=\s*+([a-z]{1,20})\b")
_PROPERTY = re.compile(rf'([^\s="]++)(?:\s*+=\s*+((?:[^\s"]++|{_QUOTED})*)|)|{_QUOTED}', re.DOTALL)
_DMARC_FAIL = re.compile(r"dmarc\s*+=\s*+fail")
# The properties that name the domain which a method checked, the best first.
_DOMAIN_PROPERTIES = {"spf": ("smtp.mailfrom",), "dkim": ("header.d", "header.i"), "dmarc": ("header.from",)}


class AuthResult(NamedTuple):
    method: str  # "spf", "dkim" or "dmarc"
    outcome: str  # such as "pass"
    domain: str | None  # None if the header names none, and "" if it names a malformed one


def believed_results(fields: Fields, authserv_id: Collection[str]) -> list[AuthResult]:
    """For each method, the results in the topmost header that reports on it."""
    ids = {each.lower() for each in authserv_id}
    believed: list[AuthResult] = []
    room = MAX_PARSED
    for header, in_place in _placed_headers(fields, ids):
        reported = {result.method for result in believed}
        room -= len(header) + _HEADER_COST
        text = without_comments(header) if room >= 0 else None
        for result in _unparsed_results(header) if text is None else _results(text, reported):
            # DMARC is worked out from DKIM's result, so its true header is never the lower of the two.
            trusted = in_place and not (result.method == "dmarc" and "dkim" in reported)
            failure = (result.method, result.outcome) == ("dmarc", "fail")  # nobody gains by forging one
            if (trusted or failure) and result.method not in reported:
                believed.append(result)
    return believed


def _placed_headers(fields: Fields, ids: set[str]) -> Iterator[tuple[str, bool]]:
    """The headers that bear one of the ids, and whether each stands where the site's servers write."""
    in_place, in_run, past_border = True, False, False
    for written, value in fields:
        name = written.lower()
        if name == _NAME:
            header = value.decode(errors="replace").lower()
            if (found := _ID.match(header)) and found[1] in ids:
                in_run = True
                yield header, in_place
            elif in_run:
                in_place = False
        elif not in_place:
            continue
        elif in_run:
            in_place = name.startswith(_WRITTEN_BY_VERIFIERS)
        elif name == b"received":
            in_place = not past_border
            past_border = bool(public_hop(value))
        else:
            in_place = name not in _AUTHORS_HEADERS


def _results(header: str, reported: set[str]) -> Iterator[AuthResult]:
    """Those of a header without comments, but for the methods that have been reported on."""
    room = dict.fromkeys(_DOMAIN_PROPERTIES.keys() - reported, MAX_RESULTS)
    for statement in _STATEMENT.findall(header)[1:]:
        if (found := _RESULT.match(statement)) and room.get(found[1]):
            method, outcome = found.groups()
            room[method] -= 1
            yield AuthResult(method, outcome, _domain(method, statement[found.end() :]))


def _unparsed_results(header: str) -> list[AuthResult]:
    """An error for each method, so that a lower header cannot speak in this one's place."""
    dmarc = "fail" if _DMARC_FAIL.search(header) else "permerror"
    return [
        AuthResult("spf", "permerror", None),
        AuthResult("dkim", "permerror", None),
        AuthResult("dmarc", dmarc, None),
    ]


def _domain(method: str, properties: str) -> str | None:
    values = dict(reversed(_PROPERTY.findall(properties)))
    for name in _DOMAIN_PROPERTIES[method]:
        if name in values:
            domain = values[name].rpartition("@")[2].strip('"')
            return canonical_domain(domain)
    return None
