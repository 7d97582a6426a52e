"""Which elements of an HTML document a person cannot see.

This knows the usual ways of hiding text, not the whole of CSS. In doubt, and past a cap, text
counts as visible.
"""

import re
from functools import lru_cache
from itertools import chain, islice
from typing import NamedTuple, cast

from turbohtml import Document, Element, XPath

# The HTML parts of a message share these.
MAX_STYLESHEET = 20_000  # characters
MAX_RULES = 20  # of those that may hide something
MAX_VALUES = 500  # distinct values of one attribute
MAX_ELEMENTS = 2000
MAX_BACKGROUND_SEARCHES = 200

MAX_ANCESTORS = 30  # looked at in one search
MAX_VALUE = 2000  # characters

# These take declarations in lower case, without white space.
_DECLARATION = re.compile(
    r";(display|visibility|opacity|overflow|color|font-size|text-indent|(?:margin-)?(?:left|top)"
    r"|(?:max-)?(?:height|width)|background)(?:-color|-image)?:([^;!]*+)"
)
_FAINT = re.compile(r"0|0?\.0\d*")
_TINY = re.compile(r"0(?:\.[01]\d*)?[a-z%]*|(?:[0-2]|[01]?\.\d+)p[xt]")
_OFF_SCREEN = re.compile(r"-(?:9\d\d|\d{4,})[a-z]*")
_RGB = re.compile(r"rgba?\((\d{1,3}),(\d{1,3}),(\d{1,3})(,0\))?")
_SIZES = ("height", "max-height", "width", "max-width")
_OFFSETS = frozenset(("left", "top", "margin-left", "margin-top", "text-indent"))

_COMMENT_OR_AT_RULE = re.compile(r"/\*(?s:.*?)(?:\*/|$)|<!--|@[^{};]*+(?:\{(?:[^{}]*+\{[^{}]*+\})*)?")
_SIMPLE_SELECTOR = re.compile(r"[A-Za-z]*[.#][A-Za-z_][\w-]*", re.ASCII)
_SETS_SIZE = "[style*=font i],[size]"
_SETS_COLOUR = "[style*=color i],[style*=background i],[color],[bgcolor],[background]"
_STYLES, _COLOURS, _BACKGROUNDS = (XPath(f"/descendant::*/@{a}") for a in ("style", "color", "bgcolor"))
_WHITE, _CLEAR = "fff", "transparent"


class _Style(NamedTuple):
    gone: bool  # with all that is inside it
    tiny: bool  # this and the colour are inherited, so an inner element may undo them
    colour: str
    background: str


_PLAIN = _Style(False, False, "", "")


def take_hidden(document: Document, pages: int) -> str:
    """Remove all that is not shown from the document, and return the text among it."""
    sheet = "".join(cast(list[str], document.xpath("/descendant::style/text()")))
    document.remove("style,script,title,template")
    if sheet:
        _inline(document, sheet[: MAX_STYLESHEET // pages], pages)
    canvas = "" if "background" in sheet else _WHITE  # a stylesheet's background may be behind any text

    # A newsletter repeats a few values many times, and most mail has no suspect among them.
    styles = {value: _style(value) for value in _values(document, _STYLES, pages)}
    backgrounds = {canvas, _CLEAR, *map(_shade, _values(document, _BACKGROUNDS, pages))}
    backgrounds = backgrounds.union([style.background for style in styles.values()]) - {""}
    suspects = {v: s for v, s in styles.items() if s.gone or s.tiny or s.colour in backgrounds}
    colours = {v: shade for v in _values(document, _COLOURS, pages) if (shade := _shade(v)) in backgrounds}
    selector = "[hidden]" + ",[style]" * bool(suspects) + ",[color]" * bool(colours)

    hidden, searches = [], MAX_BACKGROUND_SEARCHES // pages
    # Inner elements first, so that nothing is searched or taken twice.
    for element in reversed(document.select(selector)[: MAX_ELEMENTS // pages]):
        style = suspects.get(element.attr("style") or "", _PLAIN)
        colour = style.colour or colours.get(element.attr("color") or "")
        blends_in = colour == _CLEAR
        if colour in backgrounds and searches and not blends_in:
            searches -= 1
            blends_in = colour == _behind(element, styles, canvas)
        if (
            style.gone
            or element.attr("hidden") is not None
            or (style.tiny and not element.select_one(_SETS_SIZE))
            or (blends_in and not element.select_one(_SETS_COLOUR))
        ):
            hidden.append(element.extract().text)
    return " ".join(reversed(hidden))


def _values(document: Document, path: XPath, pages: int) -> list[str]:
    distinct = islice(dict.fromkeys(cast(list[str], path(document))), MAX_VALUES // pages)
    return [value for value in distinct if len(value) <= MAX_VALUE]


def _behind(element: Element, styles: dict[str, _Style], canvas: str) -> str:
    """The colour behind an element, or nothing if that is not known."""
    for outer in chain([element], islice(element.ancestors, MAX_ANCESTORS)):
        if not isinstance(outer, Element):
            return canvas
        attribute = outer.attr
        colour = styles.get(attribute("style") or "", _PLAIN).background or attribute("bgcolor")
        if colour or attribute("background"):
            return _shade((colour or "")[:MAX_VALUE])
    return ""


def _inline(document: Document, sheet: str, pages: int) -> None:
    """Copy the rules that hide one class or id, on any screen, into the style attributes."""
    rules = []
    for rule in _COMMENT_OR_AT_RULE.sub("", sheet).split("}")[: MAX_VALUES // pages]:
        selectors, _, declarations = rule.partition("{")
        style = _style(declarations[:MAX_VALUE]) if "." in selectors or "#" in selectors else _PLAIN
        if style.gone or style.tiny or (style.colour in (_WHITE, _CLEAR) and not style.background):
            simple = (_SIMPLE_SELECTOR.fullmatch(selector.strip()) for selector in selectors.split(","))
            rules += [(selector[0], declarations[:200]) for selector in simple if selector]
    matches = (
        (element, declarations)
        for selector, declarations in rules[: MAX_RULES // pages]
        for element in document.select(selector)
    )
    for element, declarations in islice(matches, MAX_VALUES // pages):
        element.attrs["style"] = f"{declarations};{(element.attr('style') or '')[:200]}"


@lru_cache(maxsize=1024)
def _style(declarations: str) -> _Style:
    found = dict(_DECLARATION.findall("".join(f";{declarations}".lower().split())))
    if not found:
        return _PLAIN
    value = found.get
    gone = (
        value("display") == "none"
        or value("visibility") in ("hidden", "collapse")
        or ("opacity" in found and _FAINT.fullmatch(found["opacity"]))
        or (value("overflow") == "hidden" and any(_TINY.fullmatch(value(size, "")) for size in _SIZES))
        or any(_OFF_SCREEN.fullmatch(found[offset]) for offset in _OFFSETS.intersection(found))
    )
    tiny = "font-size" in found and _TINY.fullmatch(found["font-size"])
    return _Style(bool(gone), bool(tiny), _shade(value("color", "")), _shade(value("background", "")))


@lru_cache(maxsize=1024)
def _shade(colour: str) -> str:
    """One hexadecimal digit a channel, so that colours too close to tell apart are equal."""
    colour = colour.lower().strip("# ")
    if len(colour) == 6 and not colour.strip("0123456789abcdef"):
        return colour[::2]
    if colour.startswith("rgb") and (rgb := _RGB.match(colour)):
        return _CLEAR if rgb[4] else "".join([f"{int(channel) // 16:x}" for channel in rgb.groups()[:3]])
    return _WHITE if colour == "white" else "000" if colour == "black" else colour
