"""CSS declarations, reduced to what decides whether text can be seen."""

import re
from functools import lru_cache
from typing import NamedTuple

WHITE, CLEAR = "fff", "transparent"

_COMMENT = re.compile(r"/\*.*?(?:\*/|$)", re.DOTALL)
_DECLARATION = re.compile(
    r";\s*+(display|visibility|opacity|overflow|color|font(?:-size|)|text-indent|(?:margin-|)(?:left|top)"
    r"|(?:max-|)(?:height|width)|background(?:-color|-image|))\s*+:\s*+([^;!]*+)(!?)"
)
_SIZE_IN_FONT = re.compile(r"(?<![^\s])(?:0|[\d.]++(?:[a-z]++|%))(?![^\s/])")
_FAINT = re.compile(r"0%?|0?\.0\d*")
_TINY = re.compile(r"0(?:\.[01]\d*)?[a-z%]*|\.[01]\d*r?em|\d%|(?:[0-2]|[01]?\.\d+)p[xt]")
_NEAR_INHERITED_SIZE = re.compile(r"inherit|unset|smaller|larger|[01]?(?:\.\d+)?e[mx]|1?\d\d%")
_OFF_SCREEN = re.compile(r"-(?:9\d\d|\d{4,})[a-z]*")
_RGB = re.compile(r"rgba?\((\d{1,3}),(\d{1,3}),(\d{1,3})(,0\))?")
_SIZES = ("height", "max-height", "width", "max-width")
_OFFSETS = frozenset(("left", "top", "margin-left", "margin-top", "text-indent"))
_INHERITED = ("", "inherit", "unset", "currentcolor")


class Style(NamedTuple):
    """None and "" leave a property as it is on the parent element."""

    gone: bool = False  # with all that is inside it, which cannot undo that
    invisible: bool | None = None
    tiny: bool | None = None
    colour: str = ""
    background: str = ""


PLAIN = Style()


def relevant(declarations: str) -> str:
    """Only the declarations that `style_of` looks at."""
    return "".join([f";{name}:{value}{important}" for name, value, important in _parse(declarations)])


@lru_cache(maxsize=2048)
def style_of(declarations: str) -> Style:
    """Later declarations win, except over those marked `!important`."""
    parsed = _parse(declarations)
    if "!" in declarations:
        parsed.sort(key=lambda declaration: declaration[2])
    found = {}
    for name, value, _ in parsed:
        if name == "font":
            size = _SIZE_IN_FONT.search(value)
            name, value = "font-size", size[0] if size else value
        found["background" if name == "background-color" else name] = value.rstrip()
    if not found:
        return PLAIN
    visibility = found.get("visibility", "")
    return Style(
        gone=_is_gone(found),
        invisible=None if visibility in _INHERITED else visibility in ("hidden", "collapse"),
        tiny=_is_tiny(found["font-size"]) if "font-size" in found else None,
        colour=shade(found.get("color", "")),
        background=_background(found.get("background-image", "")) or _background(found.get("background", "")),
    )


@lru_cache(maxsize=1024)
def shade(colour: str) -> str:
    """One hexadecimal digit a channel, so that colours too close to tell apart are equal."""
    colour = "".join(colour.lower().split()).lstrip("#")
    if len(colour) == 6 and not colour.strip("0123456789abcdef"):
        return colour[::2]
    if rgb := _RGB.match(colour):
        return CLEAR if rgb[4] else "".join([f"{int(channel) // 16:x}" for channel in rgb.groups()[:3]])
    return "" if colour in _INHERITED else {"white": WHITE, "black": "000"}.get(colour, colour)


def _parse(declarations: str) -> list[tuple[str, str, str]]:
    """Each property's name, its value, and "!" if it is important."""
    if "/*" in declarations:
        declarations = _COMMENT.sub("", declarations)
    return _DECLARATION.findall(";" + declarations.lower())


def _is_gone(found: dict[str, str]) -> bool:
    return bool(
        found.get("display") == "none"
        or ("opacity" in found and _FAINT.fullmatch(found["opacity"]))
        or (
            found.get("overflow") == "hidden" and any(_TINY.fullmatch(found.get(size, "")) for size in _SIZES)
        )
        or any(_OFF_SCREEN.fullmatch(found[offset]) for offset in _OFFSETS.intersection(found))
    )


def _is_tiny(size: str) -> bool | None:
    if _TINY.fullmatch(size):
        return True
    return None if _NEAR_INHERITED_SIZE.fullmatch(size) else False


def _background(value: str) -> str:
    """An image is left as it is written, and so equals no colour."""
    background = shade(value)
    return "" if background in (CLEAR, "none", "initial") else background
