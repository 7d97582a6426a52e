"""Addresses and domains in one canonical form: lower case, with international domains in Punycode.

Nothing here raises: what is malformed gives "". Encoded words are never decoded, because RFC 2047 allows
them only in names and comments, and decoding first would let a name pass for an address.
"""

import re
import unicodedata

from milter.message.comments import without_comments

MAX_ADDRESS = 254  # bytes (RFC 5321, section 4.5.3.1)
MAX_INTERNATIONAL = 128  # bytes of a domain that is not ASCII; Punycode takes quadratic time

_DOMAIN = r"[a-z0-9_-]{1,63}+(?:\.[a-z0-9_-]{1,63}+)*"
_ASCII_DOMAIN = re.compile(_DOMAIN)
_UNQUOTED = r'[^\x00-\x20\x7f"(),:;<>@\[\\\]]++'
_QUOTED = r'"[^"]*+"'
_UNQUOTED_LOCAL_PART = re.compile(_UNQUOTED)
_QUOTED_LOCAL_PART = re.compile(_QUOTED)
# Nearly every header has one of the forms `address` and `Name <address>`, and needs only this one match.
_USUAL = re.compile(
    rf'(?:(?:"[^"\\]*+"\s*+|[^"(),:;<>@\\]*+)(<)|)([a-z0-9._+=-]++@{_DOMAIN})(?(1)>)\s*+'.encode()
)
_LIST_ITEM = re.compile(rf'(?:[^",:;<]++|{_QUOTED}|<(?:[^">]|{_QUOTED})*>?)+', re.DOTALL)
_BRACKETED = re.compile(rf'(?:[^"<>]|{_QUOTED})*<((?:[^"<>]|{_QUOTED})*)>\s*+', re.DOTALL)
_SPACED_AT = re.compile(r"(?<!\s)\s*+@\s*+")
_LIKE_AN_ADDRESS = re.compile(r"(?<![\w.+=-])[\w.+=-]++@[\w.-]++")


def canonical_domain(text: str) -> str:
    written = text.strip().removesuffix(".")
    if not written.isascii() and len(written.encode(errors="replace")) <= MAX_INTERNATIONAL:
        written = ".".join(map(_ascii_label, written.split(".")))
    domain = written.lower()
    return (
        domain if len(domain) <= MAX_ADDRESS and written.isascii() and _ASCII_DOMAIN.fullmatch(domain) else ""
    )


def canonical_address(text: str) -> str:
    """Of a bare address, such as `Ann@Example.org`."""
    local_part, _, written_domain = text.strip().rpartition("@")
    if _QUOTED_LOCAL_PART.fullmatch(local_part):
        # RFC 5322, section 3.2.4: needless quotes are no part of the address.
        if _UNQUOTED_LOCAL_PART.fullmatch(local_part[1:-1]):
            local_part = local_part[1:-1]
    elif not _UNQUOTED_LOCAL_PART.fullmatch(local_part):
        return ""
    domain = canonical_domain(written_domain)
    address = f"{local_part.lower()}@{domain}"
    return address if domain and address.isprintable() and len(address.encode()) <= MAX_ADDRESS else ""


def addresses(header: bytes, limit: int) -> list[str]:
    """The first `limit` addresses of a header such as From or To, with "" for each malformed one."""
    if (usual := _USUAL.fullmatch(header.lower())) and len(usual[2]) <= MAX_ADDRESS:
        return [usual[2].decode()]
    text = without_comments(header.decode(errors="surrogateescape"))
    if text is None:
        return [""]
    # An item without "@" is a group's name, or the first half of an unquoted `Reed, Sam <sam@example.org>`.
    items = [item for item in _LIST_ITEM.findall(text) if "@" in item or "<" in item]
    return [_address_of(item) for item in items[:limit]]


def likely_addresses(header: bytes, limit: int) -> list[str]:
    """What a reader might take for an address in a malformed header."""
    found = _LIKE_AN_ADDRESS.findall(header.decode(errors="replace"))
    return [canonical_address(each) for each in found[-limit:]]


def is_within(domain: str, parent: str) -> bool:
    """Whether `domain` is `parent` or one of its subdomains. A top-level domain is nobody's parent."""
    return domain == parent or ("." in parent and domain.endswith("." + parent))


def _address_of(item: str) -> str:
    bracketed = _BRACKETED.fullmatch(item)
    return canonical_address(_SPACED_AT.sub("@", bracketed[1] if bracketed else item))


def _ascii_label(label: str) -> str:
    """Python's "idna" codec would turn faß.example into fass.example, which somebody else may own."""
    if label.isascii():
        return label
    label = unicodedata.normalize("NFC", label.lower())
    if label.isascii() or not label.isprintable():
        return ""
    return "xn--" + label.encode("punycode").decode()
