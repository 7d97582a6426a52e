"""Which parts of a stylesheet hold on a desktop screen, where a reader is taken to be."""

import re

DESKTOP_PIXELS = 1024
MAX_QUERY = 200  # characters
_PIXELS_AN_EM = 16

_BLOCK = re.compile(
    rf"@(media|supports)([^{{}}@]{{1,{MAX_QUERY}}}+)\{{((?:[^{{}}@]*+\{{[^{{}}]*+\}})*+)\s*+\}}",
    re.IGNORECASE,
)
_WIDTH = re.compile(r"\(\s*+(min|max)-(?:device-|)width\s*+:\s*+(\d++\.?\d*+)(px|r?em|)\s*+\)")
_ALWAYS = frozenset(("only", "screen", "all", "and"))


def for_desktop(sheet: str) -> str:
    """The HTML library skips every conditional block, so those that hold are opened."""
    return _BLOCK.sub(_opened, sheet)


def holds_on_desktop(queries: str) -> bool:
    """Of a list of media queries. One that asks for anything but a screen of some width does not."""
    return any(
        _ALWAYS.issuperset(_WIDTH.sub(_blank_if_met, query).split())
        for query in queries[:MAX_QUERY].lower().split(",")
    )


def _opened(block: re.Match[str]) -> str:
    kind, condition, rules = block.groups()
    holds = holds_on_desktop(condition) if kind.lower() == "media" else "not" not in condition.lower()
    return rules if holds else ""


def _blank_if_met(width: re.Match[str]) -> str:
    bound, number, unit = width.groups()
    pixels = float(number) * (_PIXELS_AN_EM if unit.endswith("em") else 1)
    is_met = pixels <= DESKTOP_PIXELS if bound == "min" else pixels >= DESKTOP_PIXELS
    return " " if is_met else " unmet "
