"""An HTML part as a mail client shows it: the visible text, apart from the text that is hidden.

Any bytes are accepted. The caller bounds their number; the tags are bounded here.
"""

import re
from typing import NamedTuple

import turbohtml

MAX_MARKUP = 4000  # bytes of source whose tags are kept

_BLOCK = re.compile(
    r"<(?=/?(?:t[dhr]|table|p|br|div|li|h[1-6r]|center|blockquote|option|d[dt]|pre|form)\b)", re.IGNORECASE
)
_START_TAG = re.compile(r"<[A-Za-z][^<>]*+>")
_HIDING = re.compile(r"display\s*:\s*none|visibility\s*:\s*hidden", re.IGNORECASE)


class Page(NamedTuple):
    visible: str
    hidden: str
    links: list[str]
    markup: str


def render(source: str) -> Page:
    document = turbohtml.parse(_BLOCK.sub(" <", source), positions=False)
    links = [link.url for link in document.links()]
    document.remove("style,script,title")
    hidden = []
    for element in document.select("[style*=none i],[style*=hidden i]"):
        if _HIDING.search(element.attr("style") or ""):
            hidden.append(element.extract().text)
    markup = "".join(dict.fromkeys(_START_TAG.findall(source, 0, MAX_MARKUP)))
    return Page(" ".join(document.text.split()), " ".join(hidden), links, markup)
