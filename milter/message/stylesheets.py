"""A document's stylesheets: the rules that bear on what is seen, and the elements that they apply to.

The HTML library parses the rules, and matches and ranks their selectors. A selector's cost is reckoned
before it is tried, because a few dozen bytes of CSS can otherwise take seconds.
"""

import re
from functools import lru_cache
from typing import cast

import msgspec
from turbohtml import Document, Element, SelectorSyntaxError, XPath
from turbohtml.convert import css_specificity
from turbohtml.cssom import StyleSheet

from milter.message.media import for_desktop
from milter.message.styles import MAX_DECLARATIONS, PLAIN, Style, relevant, style_of

# The HTML parts of a message share these.
MAX_STYLESHEET = 40_000  # characters
MAX_SELECTORS = 400
MAX_STEPS = 3_000_000  # a step tests one element against one simple selector, in about 2 nanoseconds

MAX_SELECTOR = 200  # characters
FORMATTING = "[abisu]|big|code|em|font|nobr|small|strike|strong|tt"  # see `html._parse`
_STEPS_A_MATCH, _STEPS_A_CHARACTER = 100, 10  # of noting a match, and of reading its declarations
_TESTS_OF_TYPE = 100  # as many as a selector that counts siblings of one type may cost
_USUAL_DEPTH, _PARSERS_DEPTH = 64, 512

_SIMPLE_SELECTOR = re.compile(
    r"[.#]?[\w-]++|\*|\[[^\]]++\]|:(?:root|empty|link|(?:first|last|only)-(?:child|of-type))"
    r"|:nth-(?:last-|)(?:child|of-type)\((?:[\dn+ -]++|odd|even)\)|:(?:not|is|where)\([\w.#-]++\)"
)
_NOT_AT_REST = re.compile(r"::|:(?:hover|active|focus|visited|checked|before|after|first-l|-)")
_FORMATTING_TYPE = re.compile(rf"(?:{FORMATTING})", re.IGNORECASE)
_CLASSES, _IDS = XPath("/descendant::*/@class"), XPath("/descendant::*/@id")
_UNUSUALLY_DEEP = XPath("/*" * _USUAL_DEPTH)
_MANY_ATTRIBUTES = XPath("boolean(/descendant::*/@*[24])")


class StyleRule(msgspec.Struct, frozen=True):
    selector: str = ""  # none if the rule cannot be followed
    declarations: str = ""
    style: Style = PLAIN
    specificity: tuple[int, int, int] = (0, 0, 0)
    names: frozenset[str] = frozenset()  # the classes and ids that it needs, in lower case
    tests: int = 0  # the number of its simple selectors
    climbs: bool = False  # whether it has a combinator, and so looks at other elements


Matches = list[tuple[StyleRule, list[Element]]]  # the weakest rule first
_UNFOLLOWED = StyleRule()


@lru_cache(maxsize=64)  # a sender's mail all has the same sheet
def rules_of(sheet: str, pages: int) -> tuple[StyleRule, ...]:
    """The weakest first."""
    most = MAX_SELECTORS // pages
    source = for_desktop(sheet[: MAX_STYLESHEET // pages].replace("<!--", "").replace("-->", ""))
    rules: list[StyleRule | None] = []
    for each in StyleSheet(_first_blocks(source, 2 * most)).rules:
        if len(rules) <= most and (declarations := relevant(each.style.text)):
            rules += [
                _rule(selector.strip(), declarations) for selector in each.selector_text.split(",", most)
            ]
    if len(rules) > most or len(sheet) > MAX_STYLESHEET // pages or source.count("}") > 2 * most:
        rules.append(_UNFOLLOWED)
    return tuple(sorted(filter(None, rules), key=lambda rule: rule.specificity))


def apply_rules(
    rules: tuple[StyleRule, ...], document: Document, *, tags: int, length: int, pages: int
) -> tuple[Matches, bool]:
    """The rules with their elements, and whether all could be followed."""
    all_classes = " ".join(cast(list[str], _CLASSES(document)))
    names = set(" ".join([all_classes, *cast(list[str], _IDS(document))]).lower().split())
    possible = [rule for rule in rules if rule.names <= names]
    reach = _reach(document, length) if any(rule.climbs for rule in possible) else 1
    matches: Matches = []
    steps_left = MAX_STEPS // pages
    for rule in possible:
        characters = length if "[" in rule.selector else len(all_classes)
        steps = rule.tests * (tags * (reach if rule.climbs else 2) + characters)
        if rule.selector and steps <= steps_left:
            elements = document.select(rule.selector)
            steps_left -= steps + len(elements) * (
                _STEPS_A_MATCH + _STEPS_A_CHARACTER * len(rule.declarations)
            )
            if steps_left >= 0:
                matches.append((rule, elements))
    return matches, len(matches) == len(possible)


def _first_blocks(source: str, most: int) -> str:
    return source if source.count("}") <= most else "}".join(source.split("}", most)[:-1])


def _rule(selector: str, declarations: str) -> StyleRule | None:
    """None if a mail client would not apply it."""
    if len(selector) > MAX_SELECTOR or len(declarations) > MAX_DECLARATIONS:
        return _UNFOLLOWED
    if _NOT_AT_REST.search(selector):
        return None
    simple = _SIMPLE_SELECTOR.findall(selector)
    combinators = _SIMPLE_SELECTOR.sub("", selector)
    if combinators.strip(" \t\n>+~"):  # a kind of selector whose cost is not known
        return _UNFOLLOWED
    try:
        specificity = css_specificity(selector)[0]
    except SelectorSyntaxError:
        return None
    return StyleRule(
        selector=_SIMPLE_SELECTOR.sub(_under_either_name, selector),
        declarations=declarations,
        style=style_of(declarations),
        specificity=specificity,
        names=frozenset([each[1:].lower() for each in simple if each[0] in ".#"]),
        tests=len(simple) + _TESTS_OF_TYPE * selector.count("-of-type"),
        climbs=bool(combinators),
    )


def _under_either_name(simple: re.Match[str]) -> str:
    name = simple[0]
    return f":is({name},x-{name})" if _FORMATTING_TYPE.fullmatch(name) else name


def _reach(document: Document, length: int) -> int:
    """The most steps that it takes to test all the ancestors of one element."""
    if _UNUSUALLY_DEEP(document) or _MANY_ATTRIBUTES(document):
        return _PARSERS_DEPTH + length // 32  # an attribute has four characters and takes an eighth of a step
    return _USUAL_DEPTH
