"""An HTML part as a mail client shows it: the visible text, apart from the text that is hidden.

Any text is accepted. The caller bounds its length; the number of tags is bounded here.
"""

import re
from typing import NamedTuple, cast

import turbohtml

from milter.message.hiding import take_hidden

MAX_TAGS = 6000
MARKUP_SOURCE = 4000  # characters whose start tags are kept
# The standard has the parser copy unclosed formatting elements into each later paragraph, which
# can cost as much as the number of tags times the length. Above this product it is kept from that.
_MAX_COPYING = 4_000_000

# Tags that part words. Any other, and a comment, may stand in the middle of one.
_BLOCK = re.compile(
    r"<(?=/?+(?:[tT][dDrRhHaA]|[bB][rRlL]|[pP](?![aAiI])|[dD][iIdDtT]|[lL][iI]|[hH][1-6rR]|[cC][eE]|[oO][pP]))"
)
_FORMATTING = re.compile(
    r"<(/?+)(?=(?:[abisu]|big|code|em|font|nobr|small|strike|strong|tt)\b)", re.IGNORECASE
)
_START_TAG = re.compile(r"<[A-Za-z][^<>]*+>")


class Page(NamedTuple):
    visible: str
    hidden: str
    links: list[str]
    markup: str
    cut: bool


def render(source: str, pages: int = 1) -> Page:
    """`pages` is the number of HTML parts in the message, which share the caps."""
    markup = "".join(dict.fromkeys(_START_TAG.findall(source, 0, MARKUP_SOURCE)))
    tags, allowed = source.count("<"), MAX_TAGS // pages
    if tags > allowed:
        source = "<".join(source.split("<", allowed + 1)[:-1])
    source = _BLOCK.sub(" <", source)
    if tags * len(source) * pages > _MAX_COPYING:
        source = _FORMATTING.sub(lambda tag: "</x-" if tag[1] else "<x-", source)
    document = turbohtml.parse(source, positions=False)
    links = cast(list[str], document.xpath("//@href|//@src|//@action"))
    hidden = take_hidden(document, pages)
    return Page(" ".join(document.text.split()), " ".join(hidden.split()), links, markup, tags > allowed)
