"""The comments of a structured header (RFC 5322, section 3.2.2), which nest and may hold anything."""

import re

_ESCAPED = re.compile(r"\\.", re.DOTALL)
_SPECIAL = re.compile(r'["()]')


def without_comments(header: str) -> str | None:
    """The header with a space for each comment. None if its quotes or parentheses do not pair up.

    Each escaped character becomes `\\_`, so that every quotation mark that is left opens or closes a string.
    """
    header = _ESCAPED.sub(r"\\_", header)
    kept = []
    start = depth = 0
    quoted = False
    for special in _SPECIAL.finditer(header):
        character = special[0]
        if character == '"' and not depth:
            quoted = not quoted
        elif character == "(" and not quoted:
            if not depth:
                kept.append(header[start : special.start()])
            depth += 1
        elif character == ")" and not quoted:
            if not depth:
                return None
            depth -= 1
            start = special.end()
    return None if depth or quoted else " ".join([*kept, header[start:]])
