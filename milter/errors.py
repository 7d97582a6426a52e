"""The one kind of failure that reaches people as a line of text."""


class NbmilterError(Exception):
    """Something that the admin can mend. The text is one line that names the cause."""


def describe(error: Exception) -> str:
    """Any failure as one line. Not `repr`: that of a UnicodeError quotes all of the text, which is mail."""
    return printable(str(error) if isinstance(error, NbmilterError) else f"{type(error).__name__}: {error}")


def printable(text: str) -> str:
    """Escape whatever would steer a terminal or forge a log line."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
