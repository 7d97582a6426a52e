"""The verdicts that a stored message carries in its headers: ours, and another filter's."""

import re
from itertools import groupby
from typing import NamedTuple

from milter.message.mime import Fields, Structure

SAYS_SPAM = {"spam": True, "ham": False, "unsure": False}  # "untrained" and "unscored" say nothing
_MAX_SEARCHED = 65536  # bytes
_VERDICT = re.compile(rb"\nx-(spam|nbmilter)-verdict[ \t]*:(?=\s*(\w+))", re.IGNORECASE)
_FLAGS = (b"x-spam-flag", b"x-spam-status")
_YES_OR_NO = re.compile(rb"\s*+(?:(yes|true)|no|false)\b", re.IGNORECASE)


class EarlierVerdicts(NamedTuple):
    ours: str | None
    other_flag: bool | None
    trial: str | None


def earlier_verdicts(raw: bytes | bytearray, structure: Structure) -> EarlierVerdicts:
    # Ours may stand above blank lines at the top of a saved file, and so not be among the fields.
    head = b"\n" + raw[: min(structure.body, _MAX_SEARCHED)].removeprefix(b"\xef\xbb\xbf")
    topmost = {kind.lower(): word.decode().lower() for kind, word in reversed(_VERDICT.findall(head))}
    return EarlierVerdicts(
        ours=topmost.get(b"spam"),
        other_flag=None if structure.first.keys().isdisjoint(_FLAGS) else _other_flag(structure.fields),
        trial=topmost.get(b"nbmilter"),
    )


def _other_flag(fields: Fields) -> bool | None:
    """We write the same two headers, but always in one run with X-Spam-Verdict."""
    lowered = [(name.lower(), value) for name, value in fields]
    for _, run in groupby(lowered, key=lambda field: field[0].startswith(b"x-spam-")):
        headers = dict(reversed(list(run)))
        if b"x-spam-verdict" not in headers:
            for name in _FLAGS:
                if answer := _YES_OR_NO.match(headers.get(name, b"")):
                    return bool(answer[1])
    return None
