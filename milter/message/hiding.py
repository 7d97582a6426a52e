"""Which text of an HTML document a person cannot see.

This knows the usual ways of hiding text, not the whole of CSS. In doubt, and past a cap, text
counts as visible.
"""

from typing import cast

from turbohtml import Document, Element, Node, Text, XPath

from milter.message.styles import CLEAR, PLAIN, WHITE, Style, shade, style_of
from milter.message.stylesheets import Rule, apply_rules, rules_of

MAX_STYLES = 500  # distinct ones in a message
MAX_DECLARATIONS = 2000  # characters for one element
MAX_COLOUR = 40  # characters

_SHEETS = XPath("/descendant::style/text()")
_STYLES, _COLOURS, _BACKGROUNDS = (XPath(f"/descendant::*/@{name}") for name in ("style", "color", "bgcolor"))
# A lone space may be hidden in the middle of a word. Other white space is only the source's layout.
_WITH_TEXT = XPath("/descendant::*[text()[normalize-space()] or (not(*) and text())]")
# What attributes and mail clients' own styles amount to. Any stylesheet overrides them.
_COLOUR_ATTRIBUTES = {"color": "color", "text": "color", "bgcolor": "background"}
_IMPLIED = {
    "a[href],x-a[href]": ";color:blue",
    "font[size],x-font[size]": ";font-size:medium",
    "[background]": ";background-image:url()",
    "[hidden]": ";display:none",
}
_CANVAS = Style(background=WHITE)


def take_hidden(document: Document, *, tags: int, length: int, pages: int) -> str:
    """Remove all that is not shown from the document, and return the text among it.

    `tags` and `length` are those of its source, and `pages` the number of documents that share the caps.
    """
    sheet = "".join(cast(list[str], _SHEETS(document)))
    document.remove("style,script,title,template")
    rules = rules_of(sheet, pages) if sheet else ()
    if not _may_hide(document, rules, pages):
        return ""
    declared = _declared_by_attributes(document)
    complete = not rules or apply_rules(rules, document, declared, tags=tags, length=length, pages=pages)
    cascade = _Cascade(declared, MAX_STYLES // pages)
    illegible = [
        element
        for element in cast(list[Element], _WITH_TEXT(document))
        if _is_illegible(cascade.inherited(element))
    ]
    hidden: list[Node] = [*cascade.gone]
    if complete and cascade.complete:  # else a rule that was not followed may make the text legible again
        hidden += [child for element in illegible for child in element if isinstance(child, Text)]
    return " ".join([node.extract().text for node in hidden])


class _Cascade:
    """The style of each element that is asked for, with what it inherits."""

    def __init__(self, declared: dict[Element, str], max_styles: int) -> None:
        self._declared, self._max_styles = declared, max_styles
        self._own: dict[str, Style] = {"": PLAIN}
        self._inherited: dict[Node | None, Style] = {}
        self.gone: list[Element] = []  # the outermost ones
        self.complete = True

    def inherited(self, node: Node | None) -> Style:
        unresolved = []
        while (style := self._inherited.get(node)) is None and isinstance(node, Element):
            unresolved.append(node)
            node = node.parent
        style = style or _CANVAS
        for element in reversed(unresolved):
            if not style.gone and (own := self._own_style(element)) is not PLAIN:
                style = Style(
                    own.gone,
                    style.invisible if own.invisible is None else own.invisible,
                    style.tiny if own.tiny is None else own.tiny,
                    own.colour or style.colour,
                    own.background or style.background,
                )
                if own.gone:
                    self.gone.append(element)
            self._inherited[element] = style
        return style

    def _own_style(self, element: Element) -> Style:
        declarations = element.attr("style") or ""
        if element in self._declared:
            declarations = f"{self._declared[element]};{declarations}"
        if (style := self._own.get(declarations)) is None:
            if len(self._own) > self._max_styles:
                self.complete = False
                return PLAIN
            style = self._own[declarations] = style_of(declarations[-MAX_DECLARATIONS:])
        return style


def _is_illegible(style: Style) -> bool:
    return not style.gone and (style.invisible or style.tiny or style.colour in (CLEAR, style.background))


def _may_hide(document: Document, rules: tuple[Rule, ...], pages: int) -> bool:
    """A quick test that most mail fails, and so is spared the cascade."""
    declarations = _distinct(document, _STYLES, pages) + [rule.declarations for rule in rules]
    styles = {style_of(each[-MAX_DECLARATIONS:]) for each in declarations}
    if any(style.gone or style.invisible or style.tiny for style in styles):
        return True
    colours = {style.colour for style in styles if style.colour}
    colours.update(shade(each[:MAX_COLOUR]) for each in _distinct(document, _COLOURS, pages))
    backgrounds = {WHITE, CLEAR, *(style.background for style in styles)}
    backgrounds.update(shade(each[:MAX_COLOUR]) for each in _distinct(document, _BACKGROUNDS, pages))
    return not colours.isdisjoint(backgrounds) or document.select_one("[hidden]") is not None


def _distinct(document: Document, attribute: XPath, pages: int) -> list[str]:
    return list(dict.fromkeys(cast(list[str], attribute(document))))[: MAX_STYLES // pages]


def _declared_by_attributes(document: Document) -> dict[Element, str]:
    declared: dict[Element, str] = {}
    for selector, declaration in _IMPLIED.items():
        for element in document.select(selector):
            declared[element] = declared.get(element, "") + declaration
    for attribute, name in _COLOUR_ATTRIBUTES.items():
        for element in document.select(f"[{attribute}]"):
            colour = (element.attr(attribute) or "")[:MAX_COLOUR].partition(";")[0]
            declared[element] = f"{declared.get(element, '')};{name}:{colour}"
    return declared
