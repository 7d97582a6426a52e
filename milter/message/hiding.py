"""Which text of an HTML document a person cannot see.

This knows the usual ways of hiding text, not the whole of CSS. In doubt, and past a cap, text
counts as visible. Styles are worked out only for the text inside suspects: elements that might hide it.
"""

from typing import cast

from turbohtml import Document, Element, Node, Text, XPath

from milter.message.colours import CLEAR, MAX_COLOUR, WHITE, shade
from milter.message.media import holds_on_desktop
from milter.message.styles import MAX_DECLARATIONS, PLAIN, Style, style_of
from milter.message.stylesheets import Matches, apply_rules, rules_of

MAX_STYLES = 500  # distinct ones in a message
MAX_SHEETS = 200

_STYLES, _BACKGROUNDS = XPath("/descendant::*/@style"), XPath("/descendant::*/@bgcolor")
_COLOURS = {"color": XPath("/descendant::*/@color"), "text": XPath("/html/body/@text")}
# A lone space may be hidden in the middle of a word. Other white space is only the source's layout.
_WITH_TEXT = XPath("descendant-or-self::*[text()][not(*) or text()[normalize-space()]]")
_STYLED_BY_ATTRIBUTES = "[color],[text],[bgcolor],[background],[size],[href],[hidden]"
_CANVAS = Style(background=WHITE)


def take_hidden(document: Document, *, tags: int, length: int, pages: int) -> str:
    """Remove all that is not shown from the document, and return the text among it.

    `tags` and `length` are those of its source, and `pages` the number of documents that share the caps.
    """
    all_sheets = document.select("style")
    sheets = all_sheets[: MAX_SHEETS // pages]
    sheet = "".join([each.text for each in sheets if holds_on_desktop(each.attr("media") or "")])
    document.remove("style,script,title,template")
    rules = rules_of(sheet, pages) if sheet else ()
    matches, complete = (
        apply_rules(rules, document, tags=tags, length=length, pages=pages) if rules else ([], True)
    )
    if not (suspects := _suspects(document, matches, pages)):
        return ""
    cascade = _Cascade(document, matches, MAX_STYLES // pages)
    illegible = [element for element in _with_text(suspects) if _is_illegible(cascade.inherited(element))]
    hidden: list[Node] = [*cascade.gone]
    # A rule that was not followed may make the text legible again.
    if complete and cascade.complete and len(sheets) == len(all_sheets):
        hidden += [child for element in illegible for child in element if isinstance(child, Text)]
    return " ".join([node.extract().text for node in hidden])


def _suspects(document: Document, matches: Matches, pages: int) -> list[Element]:
    """In the document's order."""
    inline = {each: style_of(each[-MAX_DECLARATIONS:]) for each in _distinct(document, _STYLES, pages)}
    backgrounds = {WHITE, CLEAR, *[style.background for style in inline.values()]}
    backgrounds.update([rule.style.background for rule, _ in matches])
    backgrounds.update([shade(each[:MAX_COLOUR]) for each in _distinct(document, _BACKGROUNDS, pages)])
    backgrounds.discard("")

    def may_hide(style: Style) -> bool:
        return style.gone or style.invisible or style.tiny or style.colour in backgrounds

    found = [document.select("[hidden]")]
    if styles := {written for written, style in inline.items() if may_hide(style)}:
        found.append(_having(document, "style", styles))
    for attribute, values in _COLOURS.items():
        if colours := {
            each for each in _distinct(document, values, pages) if shade(each[:MAX_COLOUR]) in backgrounds
        }:
            found.append(_having(document, attribute, colours))
    found += [elements for rule, elements in matches if may_hide(rule.style)]
    return _merged(document, [elements for elements in found if elements])


def _merged(document: Document, lists: list[list[Element]]) -> list[Element]:
    """In the document's order, as each of the lists is."""
    if len(lists) < 2:  # the usual case, which needs no pass over the whole document
        return lists[0] if lists else []
    return list(filter(set().union(*lists).__contains__, document.select("*")))


def _distinct(document: Document, attribute: XPath, pages: int) -> list[str]:
    return list(dict.fromkeys(cast(list[str], attribute(document))))[: MAX_STYLES // pages]


def _having(document: Document, attribute: str, values: set[str]) -> list[Element]:
    return [element for element in document.select(f"[{attribute}]") if element.attr(attribute) in values]


def _with_text(suspects: list[Element]) -> list[Element]:
    """The elements that have text of their own, among the suspects and inside them."""
    found: list[Element] = []
    searched: set[Element] = set()
    for suspect in suspects:
        if suspect not in searched:
            searched.update(suspect.iter_elements())
            # A line break has no text, but splits a word unless it is hidden.
            found += [suspect] if suspect.tag == "br" else cast(list[Element], _WITH_TEXT(suspect))
    return found


def _is_illegible(style: Style) -> bool:
    return not style.gone and (style.invisible or style.tiny or style.colour in (CLEAR, style.background))


class _Cascade:
    """The style of each element that is asked for, with what it inherits."""

    def __init__(self, document: Document, matches: Matches, max_styles: int) -> None:
        self._with_attributes = set(document.select(_STYLED_BY_ATTRIBUTES))
        self._from_sheet: dict[Element, str] = {}
        for rule, elements in matches:
            for element in elements:
                self._from_sheet[element] = self._from_sheet.get(element, "") + rule.declarations
        self._max_styles = max_styles
        self._parsed: dict[str, Style] = {}
        self._inherited: dict[Node | None, Style] = {document: _CANVAS}
        self.gone: list[Element] = []  # the outermost ones
        self.complete = True

    def inherited(self, element: Element) -> Style:
        unresolved = []
        while (style := self._inherited.get(element)) is None:
            unresolved.append(element)
            element = element.parent  # type: ignore[assignment]  # the document is resolved, and ends the loop
        for element in reversed(unresolved):
            declarations = element.attr("style") or ""
            if element in self._from_sheet:
                declarations = f"{self._from_sheet[element]};{declarations}"
            if element in self._with_attributes:
                declarations = f"{_implied_by_attributes(element)};{declarations}"
            if declarations and not style.gone:
                style = (self._parsed.get(declarations) or self._parse(declarations)).within(style)
                if style.gone:
                    self.gone.append(element)
            self._inherited[element] = style
        return style

    def _parse(self, declarations: str) -> Style:
        if len(self._parsed) >= self._max_styles:
            self.complete = False
            return PLAIN
        style = self._parsed[declarations] = style_of(declarations[-MAX_DECLARATIONS:])
        return style


def _implied_by_attributes(element: Element) -> str:
    """What old attributes and a mail client's own styles amount to. Any stylesheet overrides them."""
    attribute = element.attr
    implied = ""
    if colour := attribute("color") or attribute("text") or (attribute("href") and "blue"):
        implied += ";color:" + colour[:MAX_COLOUR].partition(";")[0]
    if background := "url()" if attribute("background") else attribute("bgcolor"):
        implied += ";background:" + background[:MAX_COLOUR].partition(";")[0]
    if attribute("size"):
        implied += ";font-size:medium"
    if attribute("hidden") is not None:
        implied += ";display:none"
    return implied
