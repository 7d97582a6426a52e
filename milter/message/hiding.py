"""Which elements of an HTML document a person cannot see.

This knows the usual ways of hiding text, not the whole of CSS. In doubt, text counts as visible.
"""

import re
from typing import NamedTuple

from turbohtml import Document, Element

MAX_STYLESHEET = 20_000  # characters
MAX_SHEET_RULES = 500
MAX_RULES = 20  # of those that may hide something
MAX_STYLES = 1000  # distinct style attributes
MAX_BACKGROUND_SEARCHES = 200

# These take declarations in lower case, without white space, each after a semicolon.
_GONE = re.compile(
    r";(?:display:none|visibility:(?:hidden|collapse)|opacity:(?:0(?![.\d])|0?\.0)"
    r"|(?:left|top|text-indent|margin-left|margin-top):-\d{3,}(?<!-[1-8]\d\d))"
)
_NO_ROOM = re.compile(r";(?:max-)?(?:height|width):[01](?:px|pt)?(?![^;!])")
_TINY = re.compile(r";font(?:-size)?:(?:0(?:\.[01]\d*+)?[a-z%]*+(?![.\d])|[0-2]?(?:\.\d++)?p[xt])")
_COLOUR = re.compile(r";color:([^;!]++)")
_BACKGROUND = re.compile(r";background(?:-color|-image)?:([^;!]++)")
_RGB = re.compile(r"rgba?\((\d{1,3}),(\d{1,3}),(\d{1,3})(,0\))?")
_COMMENT_OR_AT_RULE = re.compile(r"/\*(?s:.*?)(?:\*/|$)|<!--|@[^{};]*+(?:\{(?:[^{}]*+\{[^{}]*+\})*)?")
_SIMPLE_SELECTOR = re.compile(r"[A-Za-z]*[.#][A-Za-z_][\w-]*", re.ASCII)
_MAY_HIDE = re.compile(r"none|hidden|white|fff|transparent|:\s*-?[012]", re.IGNORECASE)
_SETS_BACKGROUND = "[bgcolor],[background],[style*=background i]"
_HIDDEN = "display:none"
_WHITE, _CLEAR = "fff", "transparent"


class _Style(NamedTuple):
    gone: bool  # with all that is inside it
    tiny: bool  # this and the colour are inherited, so an inner element may undo them
    colour: str
    background: str


_PLAIN = _Style(False, False, "", "")


def take_hidden(document: Document, pages: int) -> str:
    """Remove all that is not shown from the document, and return the text among it."""
    sheet = "".join([element.text for element in document.select("style")])[: MAX_STYLESHEET // pages]
    document.remove("style,script,title")
    styles = _styles(document, sheet, pages)
    canvas = "" if "background" in sheet else _WHITE  # a stylesheet's background may be behind any text
    backgrounds = {canvas, *[style.background for style in styles.values()]} - {""}
    searches = MAX_BACKGROUND_SEARCHES // pages
    hidden = []
    # Inner elements first, so that nothing is searched or taken twice.
    for element, style in reversed(styles.items()):
        blends_in = style.colour == _CLEAR
        if style.colour in backgrounds and searches and not blends_in:
            searches -= 1
            behind = element.closest(_SETS_BACKGROUND)
            blends_in = style.colour == (styles.get(behind, _PLAIN).background if behind else canvas)
        if (
            style.gone
            or (style.tiny and not element.select_one("[style*=font i],[size]"))
            or (blends_in and not element.select_one(f"[style*=color i],[color],{_SETS_BACKGROUND}"))
        ):
            hidden.append(element.extract().text)
    return " ".join(reversed(hidden))


def _styles(document: Document, sheet: str, pages: int) -> dict[Element, _Style]:
    """The elements whose attributes or classes have a say in what is seen, in document order."""
    from_sheet: dict[Element, str] = {}
    rules = _hiding_rules(sheet)[: MAX_RULES // pages] if sheet else []
    for selector, declarations in rules:
        from_sheet |= dict.fromkeys(document.select(selector), declarations)
    styles = {}
    known: dict[tuple[str | None, ...], _Style] = {}  # a newsletter repeats a few styles many times
    for element in document.select(",".join(["[style],[color],[bgcolor],[hidden]", *dict(rules)])):
        attribute = element.attr
        ruled = _HIDDEN if attribute("hidden") is not None else from_sheet.get(element)
        key = attribute("style"), ruled, attribute("color"), attribute("bgcolor")
        if key not in known and len(known) < MAX_STYLES // pages:
            known[key] = _style(*key)
        if (style := known.get(key, _PLAIN)) != _PLAIN:
            styles[element] = style
    return styles


def _hiding_rules(sheet: str) -> list[tuple[str, str]]:
    """Selectors of one class or id that may hide something on any screen, with their declarations."""
    rules = []
    for rule in _COMMENT_OR_AT_RULE.sub("", sheet).split("}", MAX_SHEET_RULES)[:-1]:
        selectors, _, declarations = rule.partition("{")
        if _MAY_HIDE.search(declarations):
            style = _style(declarations)
            if style.gone or style.tiny or (style.colour in (_WHITE, _CLEAR) and not style.background):
                simple = (_SIMPLE_SELECTOR.fullmatch(selector.strip()) for selector in selectors.split(","))
                rules += [(selector[0], declarations[:200]) for selector in simple if selector]
    return rules


def _style(
    inline: str | None, ruled: str | None = None, colour: str | None = None, background: str | None = None
) -> _Style:
    if not (inline or ruled):
        return _Style(False, False, _shade(colour), _shade(background))
    declarations = "".join(f";{inline};{ruled}".lower().split())
    if set_colour := _COLOUR.search(declarations):
        colour = set_colour[1]
    if set_background := _BACKGROUND.search(declarations):
        background = set_background[1]
    gone = _GONE.search(declarations) or (
        ";overflow:hidden" in declarations and _NO_ROOM.search(declarations)
    )
    return _Style(bool(gone), bool(_TINY.search(declarations)), _shade(colour), _shade(background))


def _shade(colour: str | None) -> str:
    """One hexadecimal digit a channel, so that colours too close to tell apart are equal."""
    if not colour:
        return ""
    colour = colour.lower().strip("# ")
    if len(colour) == 6 and not colour.strip("0123456789abcdef"):
        return colour[::2]
    if rgb := _RGB.match(colour):
        return _CLEAR if rgb[4] else "".join(f"{int(channel) // 16:x}" for channel in rgb.groups()[:3])
    return {"white": _WHITE, "black": "000"}.get(colour, colour)
