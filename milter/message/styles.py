"""CSS declarations, reduced to what decides whether text can be seen."""

import re
from functools import lru_cache
from operator import itemgetter

import msgspec

from milter.message.colours import CLEAR, INHERITED, shade

MAX_DECLARATIONS = 2000  # characters of one rule, or for one element

_COMMENT = re.compile(r"/\*.*?(?:\*/|$)", re.DOTALL)
_DECLARATION = re.compile(
    r";\s*+(display|visibility|opacity|overflow(?:-[xy]|)|color|font(?:-size|)|text-indent"
    r"|(?:margin-|)(?:left|top)|right|bottom|transform|clip(?:-path|)"
    r"|(?:max-|)(?:height|width)|background(?:-color|-image|))\s*+:\s*+([^;!]*+)(!?)"
)
_SIZE_IN_FONT = re.compile(r"(?<![^\s])(?:0|[\d.]++(?:[a-z]++|%))(?![^\s/])")
_FAINT = re.compile(r"0%?|0?\.0\d*")
_TINY = re.compile(r"0(?:\.[01]\d*)?[a-z%]*|\.[01]\d*r?em|\d%|(?:[0-2]|[01]?\.\d+)p[xt]")
_NEAR_INHERITED_SIZE = re.compile(r"inherit|unset|smaller|larger|[01]?(?:\.\d+)?e[mx]|1?\d\d%")
_OFF_SCREEN = re.compile(r"-(?:9\d\d|\d{4,})[a-z]*|-\d{3}r?em")
_CLIPPED_AWAY = re.compile(r"rect\((?:[01](?:px|)[\s,]*+){4}\)|inset\((?:[5-9]\d|100)%\)")
_SHRUNK_AWAY = re.compile(r"scale[xy]?\(0(?:\.0\d*|)[,)]")
_LAYERS = re.compile(r"(?<!\S)(?:none|(?:no-|)repeat|scroll|fixed|center|top|left|0%?)(?!\S)")
_SIZES = ("height", "max-height", "width", "max-width")
_OFFSETS = frozenset(("left", "top", "right", "bottom", "margin-left", "margin-top", "text-indent"))
_SAME_AS = {  # as far as they matter here
    "font": "font-size",
    "background-color": "background",
    "overflow-x": "overflow",
    "overflow-y": "overflow",
    "clip-path": "clip",
}
_GEOMETRY = _OFFSETS.union(_SIZES, ["transform"])


class Style(msgspec.Struct, frozen=True):
    """None and "" leave a property as it is on the parent element."""

    gone: bool = False  # with all that is inside it, which cannot undo that
    invisible: bool | None = None
    tiny: bool | None = None
    colour: str = ""
    background: str = ""

    def within(self, parent: "Style") -> "Style":
        return Style(
            self.gone,
            parent.invisible if self.invisible is None else self.invisible,
            parent.tiny if self.tiny is None else self.tiny,
            self.colour or parent.colour,
            self.background or parent.background,
        )


PLAIN = Style()


def relevant(declarations: str) -> str:
    """The declarations that `style_of` looks at, or "" if they only size or place a visible box."""
    parsed = _parse(declarations)
    kept = "".join([f";{name}:{value}{important}" for name, value, important in parsed])
    only_geometry = _GEOMETRY.issuperset([name for name, _, _ in parsed])
    return "" if only_geometry and not style_of(kept[-MAX_DECLARATIONS:]).gone else kept


@lru_cache(maxsize=2048)
def style_of(declarations: str) -> Style:
    """Later declarations win, except over those marked `!important`."""
    if not (parsed := _parse(declarations)):
        return PLAIN
    if "!" in declarations:
        parsed.sort(key=itemgetter(2))
    found = {_SAME_AS.get(name, name): value.rstrip() for name, value, _ in parsed}
    value = found.get
    visibility = value("visibility", "")
    return Style(
        gone=_is_gone(found),
        invisible=None if visibility in INHERITED else visibility in ("hidden", "collapse"),
        tiny=_is_tiny(value("font-size", "inherit")),
        colour=shade(value("color", "")),
        background=_background(value("background-image", "")) or _background(value("background", "")),
    )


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
        or ("clip" in found and _CLIPPED_AWAY.fullmatch(found["clip"]))
        or ("transform" in found and _SHRUNK_AWAY.search(found["transform"]))
        or any(_OFF_SCREEN.fullmatch(found[offset]) for offset in _OFFSETS.intersection(found))
    )


@lru_cache(maxsize=256)
def _is_tiny(font: str) -> bool | None:
    """Of a size, or of the shorthand for a whole font."""
    size = found[0] if (found := _SIZE_IN_FONT.search(font)) else font
    if _TINY.fullmatch(size):
        return True
    return None if _NEAR_INHERITED_SIZE.fullmatch(size) else False


@lru_cache(maxsize=256)
def _background(value: str) -> str:
    """An image is left as it is written, and so equals no colour."""
    background = shade(value if "(" in value else _LAYERS.sub("", value))
    return "" if background in (CLEAR, "initial") else background
