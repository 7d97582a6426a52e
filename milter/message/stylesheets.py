"""A document's stylesheets: the rules that bear on what is seen, and the elements that they apply to.

The HTML library parses the rules, and matches and ranks their selectors. A selector's cost is reckoned
before it is tried, because a few dozen bytes of CSS can otherwise take seconds.
"""

import re
from functools import lru_cache
from typing import NamedTuple, cast

from turbohtml import Document, Element, SelectorSyntaxError, XPath
from turbohtml.convert import css_specificity
from turbohtml.cssom import StyleSheet

from milter.message.styles import relevant

# The HTML parts of a message share these.
MAX_STYLESHEET = 40_000  # characters
MAX_SELECTORS = 400
MAX_STEPS = 3_000_000  # a step tests one element against one simple selector, in about 2 nanoseconds

MAX_SELECTOR = 200  # characters
FORMATTING = "[abisu]|big|code|em|font|nobr|small|strike|strong|tt"  # see `html._parse`
_STEPS_A_MATCH, _STEPS_A_CHARACTER = 100, 10  # of noting a match, and of reading its declarations
_USUAL_DEPTH, _PARSERS_DEPTH = 64, 512

_COMMENT = re.compile(r"/\*.*?(?:\*/|$)|<!--|-->", re.DOTALL)
# The library skips every @media block. These are the ones that hold on any desktop screen.
_ON_DESKTOP = re.compile(
    r"@media(?:\s|only|screen|all|and|\(\s*+min-width\s*+:\s*+\d{1,3}px\s*+\)){1,20}"
    r"\{((?:[^{}@]*+\{[^{}]*+\})*)\s*+\}",
    re.IGNORECASE,
)
_SIMPLE_SELECTOR = re.compile(
    r"[.#]?[\w-]++|\*|\[[^\]]++\]|:(?:root|empty|link|(?:first|last|only)-child)"
    r"|:nth-(?:last-|)child\((?:[\dn+ -]++|odd|even)\)|:not\([\w.#-]++\)"
)
_NOT_AT_REST = re.compile(r"::|:(?:hover|active|focus|visited|checked|before|after|first-l|-)")
_FORMATTING_TYPE = re.compile(rf"(?:{FORMATTING})", re.IGNORECASE)
_CLASSES = XPath("/descendant::*/@class")
_UNUSUALLY_DEEP = "*>" * _USUAL_DEPTH + "*"
_MANY_ATTRIBUTES = XPath("boolean(/descendant::*/@*[24])")


class Rule(NamedTuple):
    selector: str  # "" if it is too long or of a kind whose cost is not known
    declarations: str
    classes: frozenset[str] = frozenset()  # that a document must have for it to match, in lower case
    tests: int = 0  # the number of its simple selectors
    climbs: bool = False  # whether it has a combinator, and so looks at other elements


@lru_cache(maxsize=64)  # a sender's mail all has the same sheet
def rules_of(sheet: str, pages: int) -> tuple[Rule, ...]:
    """The weakest first. A rule without a selector stands for those that cannot be followed."""
    source = _ON_DESKTOP.sub(r"\1", _COMMENT.sub("", sheet[: MAX_STYLESHEET // pages]))
    blocks = source.split("}", 2 * MAX_SELECTORS // pages)
    complete = len(sheet) <= MAX_STYLESHEET // pages and "}" not in blocks[-1]
    selectors = []
    for parsed in StyleSheet(source if complete else "}".join(blocks[:-1])).rules:
        if declarations := relevant(parsed.style.text):
            selectors += [
                (selector.strip(), declarations)
                for selector in parsed.selector_text.split(",", MAX_SELECTORS)
            ]
    ranked = []
    for selector, declarations in selectors[: MAX_SELECTORS // pages]:
        if _NOT_AT_REST.search(selector):
            continue
        try:
            rule = _rule(selector, declarations)
            ranked.append((css_specificity(selector)[0] if rule.selector else (0, 0, 0), rule))
        except SelectorSyntaxError:  # a mail client drops the rule too
            continue
    ranked.sort(key=lambda pair: pair[0])
    rules = tuple(rule for _, rule in ranked)
    return rules if complete and len(selectors) <= MAX_SELECTORS // pages else (*rules, Rule("", ""))


def apply_rules(
    rules: tuple[Rule, ...],
    document: Document,
    declared: dict[Element, str],
    *,
    tags: int,
    length: int,
    pages: int,
) -> bool:
    """Add each rule's declarations to those of its elements. False if some could not be followed."""
    all_classes = " ".join(cast(list[str], _CLASSES(document)))
    classes = set(all_classes.lower().split())
    rules = tuple(rule for rule in rules if rule.classes <= classes)
    reach = _reach(document, length) if any(rule.climbs for rule in rules) else 1
    steps_left, complete = MAX_STEPS // pages, True
    for rule in rules:
        characters = length if "[" in rule.selector else len(all_classes)
        steps = rule.tests * (tags * (reach if rule.climbs else 2) + characters)
        if not rule.selector or steps > steps_left:
            complete = False
            continue
        elements = document.select(rule.selector)
        steps_left -= steps + len(elements) * (_STEPS_A_MATCH + _STEPS_A_CHARACTER * len(rule.declarations))
        if steps_left < 0:
            return False
        for element in elements:
            declared[element] = declared.get(element, "") + rule.declarations
    return complete


def _rule(selector: str, declarations: str) -> Rule:
    if len(selector) > MAX_SELECTOR:
        return Rule("", declarations)
    simple = _SIMPLE_SELECTOR.findall(selector)
    combinators = _SIMPLE_SELECTOR.sub("", selector)
    if combinators.strip(" \t\n>+~"):
        return Rule("", declarations)
    return Rule(
        selector=_SIMPLE_SELECTOR.sub(_under_either_name, selector),
        declarations=declarations,
        classes=frozenset([each[1:].lower() for each in simple if each[0] == "."]),
        tests=len(simple),
        climbs=bool(combinators),
    )


def _under_either_name(simple: re.Match[str]) -> str:
    name = simple[0]
    return f":is({name},x-{name})" if _FORMATTING_TYPE.fullmatch(name) else name


def _reach(document: Document, length: int) -> int:
    """The most steps that it takes to test all the ancestors of one element."""
    if document.select_one(_UNUSUALLY_DEEP) or _MANY_ATTRIBUTES(document):
        return _PARSERS_DEPTH + length // 32  # an attribute has four characters and takes an eighth of a step
    return _USUAL_DEPTH
