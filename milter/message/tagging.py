"""Putting our headers on a message, and taking off any that claim to be ours.

Any bytes are accepted, in linear time. No byte changes but the X-Spam headers and, if asked, the
subject. Only LF ends a line and only an empty line ends the headers, as in Dovecot: wherever a Sieve
rule could find a forged header, it is removed.
"""

import re

_NAME = rb"x-spam(?:-[^:\s]*+)?"
_REST = rb"[ \t\r]*+:.*+(?:\n[ \t].*+)*+\n?"
_SPAM_NAME = re.compile(_NAME, re.IGNORECASE)
_SPAM_HEADERS = re.compile(rb"(?:%b%b)++" % (_NAME, _REST), re.IGNORECASE)
# A line after which something has to happen: the next is empty, a subject or perhaps forged.
_LANDMARK = re.compile(rb"\n(?=\r?\n|x-spam|subject)", re.IGNORECASE)
_SUBJECT = re.compile(rb"subject[ \t]*+:(.*+(?:\n[ \t].*+)*+)", re.IGNORECASE)
# What has to stay above our headers. A line that starts with white space would continue the last of them.
_LEAD_IN = re.compile(rb"(?:\xef\xbb\xbf)?(?:From (?![ \t]*+:).*+\n)?(?:(?:[ \t]|\r(?!\n)).*+\n)*+")
_BLANK = re.compile(rb"\r?\n")


def is_spam_header(name: bytes) -> bool:
    return bool(_SPAM_NAME.fullmatch(name.strip()))


def tag(raw: bytes, headers: list[tuple[str, str]], subject_tag: str = "") -> bytes:
    """The message with `headers` on top. Pass a `subject_tag` only if this message is to get it."""
    head, rest = retag_head(raw, headers, subject_tag)
    return head + memoryview(raw)[rest:]


def retag_head(
    raw: bytes | bytearray, headers: list[tuple[str, str]], subject_tag: str = ""
) -> tuple[bytes, int]:
    """`head` and `rest`, such that `head + raw[rest:]` is the tagged message."""
    lead_in = _LEAD_IN.match(raw)
    top = lead_in.end() if lead_in else 0
    view = memoryview(raw)
    kept, rest, untagged = bytearray(), top, subject_tag
    at = top
    while not _BLANK.match(raw, at):
        if forged := _SPAM_HEADERS.match(raw, at):
            kept += view[rest:at]
            at = rest = forged.end()
            continue
        if untagged and (subject := _SUBJECT.match(raw, at)):
            kept += view[rest : subject.start(1)]
            kept += tagged_subject(bytes(subject[1]), untagged)
            rest, untagged = subject.end(), ""
        if not (landmark := _LANDMARK.search(raw, at)):
            break
        at = landmark.end()
    if untagged:
        headers = [*headers, ("Subject", untagged)]
    line_end = _line_end(raw, top)
    ours = "".join(f"{name}: {value}{line_end}" for name, value in headers)
    if raw[top : top + 1] in (b" ", b"\t"):  # a last line without an end, which cannot go above ours
        ours += line_end
    return b"".join((view[:top], ours.encode(), kept)), rest


def tagged_subject(value: bytes, subject_tag: str) -> bytes:
    """A Subject's value with the tag in front, once. White space before the value stays in front."""
    text, mark = value.lstrip(b" \t"), subject_tag.strip().encode()
    if text.startswith(mark):
        return value
    gap = b" " if text[:1].strip() else b""
    return value[: len(value) - len(text)] + mark + gap + text


def _line_end(raw: bytes | bytearray, start: int) -> str:
    """That of the first line. An mbox From line may have another, so it is not the one asked."""
    end = raw.find(b"\n", start)
    if end < 0:
        end = start - 1
    return "\r\n" if end > 0 and raw[end - 1 : end + 1] == b"\r\n" else "\n"
