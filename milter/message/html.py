"""An HTML part as a mail client shows it: the visible text, apart from the text that is hidden.

Any text is accepted. The caller bounds its length; the number of tags is bounded here.
"""

import re
from typing import NamedTuple, cast

import turbohtml

from milter.message.hiding import take_hidden
from milter.message.stylesheets import FORMATTING

MAX_TAGS = 6000
MAX_LINKS = 40
MAX_LINK = 200  # characters
MARKUP_SOURCE = 1200  # characters whose start tags are kept
# The standard's repair of misnested formatting elements takes more than linear time, and copies their
# attributes. In a document above either size, they are parsed as ordinary elements.
_MANY_TAGS = 1000
_MANY_COPIES = 4_000_000  # tags times characters

_BEFORE_FORMATTING = re.compile(rf"<(/?+)(?=(?:{FORMATTING})\b)", re.IGNORECASE | re.ASCII)
# Any element but these, and a comment, may stand in the middle of a word.
_INLINE = (
    ":not(p,br,td,div,tr,table,li,th,center,h1,h2,h3,h4,h5,h6,hr,blockquote,option,dd,dt,pre,form,"
    "caption,section,article,header,footer,body,html,text,tspan[x],tspan[y],tspan[dy])"
)
_LINKING = r"[href],[src],[action],[xlink\:href]"
_COMMENTS = turbohtml.XPath("/descendant::comment()|/descendant::processing-instruction()")
_START_TAG = re.compile(r"<[A-Za-z][^>]*+>")


class Page(NamedTuple):
    visible: str
    hidden: str
    links: list[str]
    markup: str
    cut: bool


def render(source: str, pages: int = 1) -> Page:
    """`pages` is the number of HTML parts in the message, which share the caps."""
    markup = "".join(dict.fromkeys(_START_TAG.findall(source, 0, source.rfind(">", 0, MARKUP_SOURCE) + 1)))
    tags, allowed = source.count("<"), MAX_TAGS // pages
    if cut := tags > allowed:
        source, tags = "<".join(source.split("<", allowed + 1)[:-1]), allowed
    document = _parse(source, tags * pages)
    links = [_target(element)[:MAX_LINK] for element in document.select(_LINKING)[:MAX_LINKS]]
    if (redirect := document.meta_refresh()) and redirect[1]:
        links.insert(0, redirect[1][:MAX_LINK])
    hidden = take_hidden(document, tags=tags, length=len(source), pages=pages)
    return Page(" ".join(_text(document).split()), " ".join(hidden.split()), links, markup, cut)


def _parse(source: str, tags: int) -> turbohtml.Document:
    """With `x-` before the names of formatting elements, if the document is large."""
    if tags > _MANY_TAGS or tags * len(source) > _MANY_COPIES:
        pieces = _BEFORE_FORMATTING.split(source)  # `sub` is slow if its replacement names a group
        pieces[1::2] = ["</x-" if slash else "<x-" for slash in pieces[1::2]]
        source = "".join(pieces)
    return turbohtml.parse(source, positions=False, allow_declarative_shadow_roots=False)


def _target(element: turbohtml.Element) -> str:
    attribute = element.attr
    return attribute("href") or attribute("src") or attribute("action") or attribute("xlink:href") or ""


def _text(document: turbohtml.Document) -> str:
    """With a space between blocks, and none where a tag or a comment splits a word."""
    document.strip_tags(_INLINE)
    for comment in cast(list[turbohtml.Node], _COMMENTS(document)):
        comment.extract()
    if document.root is not None:
        document.root.normalize()
    return " ".join(document.stripped_strings)
