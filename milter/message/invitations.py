"""What a calendar shows of an invitation (RFC 5545)."""

import re

MAX_PROPERTIES = 20

_FOLD = re.compile(rb"\r?\n[ \t]")
_ALARM = re.compile(r"\nBEGIN:VALARM.*?(?:\nEND:VALARM|\Z)", re.IGNORECASE | re.DOTALL)
_SHOWN = re.compile(
    r'\n(?:SUMMARY|DESCRIPTION|LOCATION|URL)(?:;(?:[^":\n]++|"[^"\n]*+"){1,20}|):(.*)', re.IGNORECASE
)


def unfolded(calendar: bytes) -> bytes:
    """To be done before decoding, since a line may be folded in the middle of a character (section 3.1)."""
    return _FOLD.sub(b"", calendar)


def shown_lines(calendar: str) -> list[str]:
    """The distinct titles, descriptions, places and links of its events."""
    values = _SHOWN.findall(_ALARM.sub("", calendar))[:MAX_PROPERTIES]
    return list(dict.fromkeys(map(_unescaped, values)))


def _unescaped(value: str) -> str:
    value = value.replace("\\\\", "\0")
    for escape, character in (("\\n", "\n"), ("\\N", "\n"), ("\\,", ","), ("\\;", ";"), ("\0", "\\")):
        value = value.replace(escape, character)
    return value.strip()
