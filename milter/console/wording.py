"""How values are written on the pages. Each is a filter for the templates."""

import re
import time
from collections.abc import Callable
from datetime import date, datetime
from typing import Any

from markupsafe import Markup

from milter.errors import printable
from milter.store.history.entry import Entry
from milter.training.report import percent
from milter.wording import plural

_UNITS = (("day", 86400), ("hour", 3600), ("minute", 60))
_REASONS = {
    "model": "the model",
    "gtube": "the test string",
    "reply": "a reply to the user's own mail",
    "bounce": "a bounce of the user's own mail",
    "notice": "the model, on a false bounce",
    "correspondent": "the model, for a known correspondent",
    "unscored": "nothing: scoring failed",
}


def day(when: date) -> str:
    return f"{when.day} {when:%b}"


def moment(value: float | datetime) -> str:
    when = value.astimezone() if isinstance(value, datetime) else datetime.fromtimestamp(value)
    return f"{'Today' if when.date() == date.today() else day(when)} {when:%H:%M}"


def ago(when: float | datetime) -> str:
    age = time.time() - (when.timestamp() if isinstance(when, datetime) else when)
    return next((f"{plural(int(age // size), unit)} ago" for unit, size in _UNITS if age >= size), "just now")


def reason(token: str) -> str:
    whose, _, action = token.partition("-")
    return _REASONS.get(token) or (f"a {whose} rule to {action}" if action in ("allow", "block") else token)


def sender_name(entry: Entry) -> str:
    return entry.sender.rpartition("<")[0].strip(' "') or entry.sender or "(no sender)"


def commands(text: str) -> Markup:
    """Text whose `commands` are set as code. All of it is escaped."""
    pieces = re.split(r"`([^`]*)`", text)
    return Markup().join(Markup("<code>{}</code>").format(p) if at % 2 else p for at, p in enumerate(pieces))


def lines(text: str) -> str:
    """As `printable`, but line breaks and spaces of any width stay."""
    return "".join(c if c.isspace() else printable(c) for c in text)


FILTERS: dict[str, Callable[..., Any]] = {
    **{each.__name__: each for each in (plural, day, moment, ago, reason, sender_name, commands, lines)},
    "count": "{:,}".format,
    "percent": percent,
    "shown": printable,  # for text from mail, in which a control character could reorder what is around it
}
