"""What the model's `sender` field knows of a message: who claims to have sent it, and with what program.

Nothing here says that a check passed. A site's archive is older than its `authserv_id`, so the model
would learn that mail which passes is new, and that new mail is spam.
"""

import re
from itertools import pairwise

from milter.message.extract import Extract

MAX_LINK_HOSTS = 20
LINKED_TEXT = 600  # bytes of the text that are searched for links

_LINK_HOST = re.compile(rb"://([\w.-]{1,100})")
_SIGNER = re.compile(rb"\ndkim-signature: d=([\w.-]+)")
# Mail servers put these where they like, so their place says nothing about the sender.
_HEADER_NAME = re.compile(rb"\n(?!received|authentication-results)([^:\n]+)")


def sender_tokens(extract: Extract) -> list[str]:
    """Each reads as a phrase, since `explain` shows it."""
    origin, headers = extract.origin, b"\n" + extract.headers
    tokens, own = [], _parent(origin.domain)
    if origin.dmarc == "fail":  # a forgery must neither borrow the real sender's name nor spoil it
        tokens.append("fails DMARC")
    elif origin.address and not origin.returned_id:
        tokens += _with_domains("from ", origin.address)
    if origin.reply_to:
        tokens += _with_domains("replies to ", origin.reply_to)
    if origin.list_id:
        tokens.append("list " + origin.list_id)
    for signer in _SIGNER.findall(headers):
        domain = signer.decode().lower()
        tokens += "signed by " + domain, "own signature" if _parent(domain) == own else "another's signature"
    if own and origin.message_id:
        tokens.append("own Message-ID" if origin.message_id.endswith(own) else "another's Message-ID")
    hosts = _LINK_HOST.findall(extract.links + b" " + extract.text[:LINKED_TEXT])[:MAX_LINK_HOSTS]
    for host in dict.fromkeys(hosts):
        domain = host.decode().lower()
        tokens += _with_domains("links to ", domain)
        if own:
            tokens.append("links to its own site" if domain.endswith(own) else "links to another's site")
    names = b" ".join(_HEADER_NAME.findall(headers)).decode(errors="replace").split()
    tokens += map(" then ".join, pairwise(names))
    return tokens


def _with_domains(prefix: str, name: str) -> list[str]:
    """An address or a host, and the two levels of domain above it."""
    parent = _parent(name.rpartition("@")[2])
    return [prefix + name, f"{prefix}*{parent}", f"{prefix}*.{parent.rpartition('.')[2]}"]


def _parent(domain: str) -> str:
    """The last two labels, or three where a country's registry takes two, as in example.co.uk."""
    labels = domain.rsplit(".", 3)
    two_level_registry = len(labels) > 2 and len(labels[-1]) == 2 and len(labels[-2]) <= 3
    return ".".join(labels[-3 if two_level_registry else -2 :])
