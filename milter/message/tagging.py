"""Putting our headers on a message, and taking off any that claim to be ours.

Any bytes are accepted, in linear time. No byte changes but the X-Spam and X-Nbmilter headers and, if
asked, the subject. In a trial the X-Spam headers are another filter's, and stay. Only LF ends a line and
only an empty line ends the headers, as in Dovecot: wherever a Sieve rule could find a forged header, it
is removed.
"""

import re
from collections.abc import Iterator
from itertools import islice

# Listeners refuse a message with more: removing each takes time in which nobody else is served.
MAX_FORGED = 1000
_SUBJECT_START = 200  # bytes in which an earlier tag is looked for
_FOLDED = rb"[ \t]|\r(?!\n)"  # Postfix turns a bare CR into a space

# Ends are searched for, not matched line by line: a repeated group costs memory for each repeat.
_END_OF_FOLDED = re.compile(rb"\n(?!%b)" % _FOLDED)
_LEAD_IN = re.compile(rb"(?:\xef\xbb\xbf)?(?:From (?![ \t]*+:).*+\n)?(?=(?P<folded>%b)|)" % _FOLDED)


class _HeaderSearch:
    """Finds the headers whose name matches a pattern."""

    def __init__(self, name: bytes) -> None:
        self.name = re.compile(name, re.IGNORECASE)
        blank_or_header = rb"(?:(?P<blank>\r?\n)|%b[ \t\r]*+:)" % name
        self._here = re.compile(blank_or_header, re.IGNORECASE)
        self._below = re.compile(rb"\n(?=%b)" % blank_or_header, re.IGNORECASE)

    def find(self, raw: bytes | bytearray, at: int) -> Iterator[tuple[int, int, int]]:
        """Where each starts, where its value starts, and where it ends, from the line that starts `at`."""
        while True:
            if header := self._here.match(raw, at):
                if header["blank"]:
                    return
                last_line = _END_OF_FOLDED.search(raw, at)
                at = last_line.end() if last_line else len(raw)
                yield header.start(), header.end(), at
            elif line_end := self._below.search(raw, at):
                at = line_end.end()
            else:
                return


_SUBJECT = _HeaderSearch(rb"subject")
_FORGED = _HeaderSearch(rb"x-(?:spam|nbmilter)(?:-[^:\s]*+)?")
_FORGED_IN_TRIAL = _HeaderSearch(rb"x-nbmilter(?:-[^:\s]*+)?")


def is_forged(name: bytes, trial: bool = False) -> bool:
    """Whether an incoming header with this name could be taken for one of ours."""
    return bool(_forged(trial).name.fullmatch(name.strip()))


def has_too_many_forged(raw: bytes | bytearray, trial: bool = False) -> bool:
    top, _ = _place_for_ours(raw)
    return any(islice(_forged(trial).find(raw, top), MAX_FORGED, None))


def retag_head(
    raw: bytes | bytearray, headers: list[tuple[str, str]], subject_tag: str = "", trial: bool = False
) -> tuple[bytes, int]:
    """`head` and `rest`, such that `head + raw[rest:]` is the message with `headers` on top.

    Pass a `subject_tag` only if this message is to get it.
    """
    top, ends_headers = _place_for_ours(raw)
    view = memoryview(raw)
    edits = [(start, end, b"") for start, _, end in _forged(trial).find(raw, top)]
    if subject_tag and (subject := next(_SUBJECT.find(raw, top), None)):
        _, start, _ = subject
        value = bytes(view[start : start + _SUBJECT_START]).partition(b"\n")[0]
        edits.append((start, start + len(value), tagged_subject(value, subject_tag)))
    elif subject_tag:
        headers = [*headers, ("Subject", subject_tag)]
    line_end = _line_end(raw, top)
    ours = "".join([f"{name}: {value}{line_end}" for name, value in headers]) + line_end * ends_headers
    head, rest = bytearray(view[:top]) + ours.encode(), top
    for start, end, replacement in sorted(edits):
        head += view[rest:start]
        head += replacement
        rest = end
    return bytes(head), rest


def tagged_subject(value: bytes, subject_tag: str) -> bytes:
    """A Subject's value with the tag in front, once. White space before the value stays in front."""
    text, mark = value.lstrip(b" \t"), subject_tag.strip().encode()
    if text.startswith(mark):
        return value
    gap = b" " if text[:1].strip() else b""
    return value[: len(value) - len(text)] + mark + gap + text


def _forged(trial: bool) -> _HeaderSearch:
    return _FORGED_IN_TRIAL if trial else _FORGED


def _place_for_ours(raw: bytes | bytearray) -> tuple[int, bool]:
    """Where our headers go, and whether an empty line has to follow them.

    A byte-order mark and an mbox From line stay on top. So do first lines that start with white space,
    which would otherwise continue our last header; if they are all there is, they become the body.
    """
    lead_in = _LEAD_IN.match(raw)
    assert lead_in  # every piece of it is optional
    if lead_in["folded"] and (end := _END_OF_FOLDED.search(raw, lead_in.end())):
        return end.end(), False
    return lead_in.end(), bool(lead_in["folded"])


def _line_end(raw: bytes | bytearray, start: int) -> str:
    """That of the first line. An mbox From line may have another, so it is not the one asked."""
    end = raw.find(b"\n", start)
    if end < 0:
        end = start - 1
    return "\r\n" if end > 0 and raw[end - 1 : end + 1] == b"\r\n" else "\n"
