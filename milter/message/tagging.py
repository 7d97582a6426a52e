"""Putting our headers on a message, and taking off any that claim to be ours.

Any bytes are accepted, in linear time. No byte changes but the X-Spam headers and, if asked, the
subject. Only LF ends a line and only an empty line ends the headers, as in Dovecot: wherever a Sieve
rule could find a forged header, it is removed.
"""

import re

_NAME = rb"x-spam(?:-[^:\s]*+)?"
_FORGED = _NAME + rb"[ \t\r]*+:"
_SUBJECT = rb"subject[ \t]*+:"
_FOLDED = rb"[ \t]|\r(?!\n)"  # Postfix turns a bare CR into a space

# Ends are searched for, not matched line by line: a repeated group costs memory for each repeat.
_SPAM_NAME = re.compile(_NAME, re.IGNORECASE)
_LANDMARK = re.compile(rb"(?P<blank>\r?\n)|(?P<forged>%b)|%b" % (_FORGED, _SUBJECT), re.IGNORECASE)
_BEFORE_LANDMARK = re.compile(rb"\n(?=\r?\n|%b|%b)" % (_FORGED, _SUBJECT), re.IGNORECASE)
_END_OF_FORGED = re.compile(rb"\n(?!%b|%b)" % (_FOLDED, _FORGED), re.IGNORECASE)
_END_OF_FOLDED = re.compile(rb"\n(?!%b)" % _FOLDED)
_LEAD_IN = re.compile(rb"(?:\xef\xbb\xbf)?(?:From (?![ \t]*+:).*+\n)?(?=(?P<folded>%b)|)" % _FOLDED)


def is_spam_header(name: bytes) -> bool:
    return bool(_SPAM_NAME.fullmatch(name.strip()))


def retag_head(
    raw: bytes | bytearray, headers: list[tuple[str, str]], subject_tag: str = ""
) -> tuple[bytes, int]:
    """`head` and `rest`, such that `head + raw[rest:]` is the message with `headers` on top.

    Pass a `subject_tag` only if this message is to get it.
    """
    top, ends_headers = _place_for_ours(raw)
    view = memoryview(raw)
    kept, at, rest = bytearray(), top, top
    while True:
        if landmark := _LANDMARK.match(raw, at):
            if landmark["blank"]:
                break
            if landmark["forged"]:
                kept += view[rest:at]
                end = _END_OF_FORGED.search(raw, at)
                at = rest = end.end() if end else len(raw)
                continue
            if subject_tag:
                start = landmark.end()
                value = bytes(view[start : start + 200]).partition(b"\n")[0]
                kept += view[rest:start]
                kept += tagged_subject(value, subject_tag)
                rest, subject_tag = start + len(value), ""
        if not (before := _BEFORE_LANDMARK.search(raw, at)):
            break
        at = before.end()
    if subject_tag:
        headers = [*headers, ("Subject", subject_tag)]
    line_end = _line_end(raw, top)
    ours = "".join([f"{name}: {value}{line_end}" for name, value in headers]) + line_end * ends_headers
    return b"".join((view[:top], ours.encode(), kept)), rest


def tagged_subject(value: bytes, subject_tag: str) -> bytes:
    """A Subject's value with the tag in front, once. White space before the value stays in front."""
    text, mark = value.lstrip(b" \t"), subject_tag.strip().encode()
    if text.startswith(mark):
        return value
    gap = b" " if text[:1].strip() else b""
    return value[: len(value) - len(text)] + mark + gap + text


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
