"""Who wrote a message, how it came, and what it answers. Headers of any shape or size are accepted."""

import re
from typing import AnyStr

import msgspec

from milter.message.addresses import (
    addresses,
    canonical_address,
    canonical_domain,
    is_within,
    likely_addresses,
)
from milter.message.authentication import AuthResult
from milter.message.charsets import header_text
from milter.message.headers import senders_id
from milter.message.mime import Structure, walk
from milter.message.received import route

__all__ = ["Origin", "canonical_address", "canonical_domain", "message_id", "origin_of", "recipients"]

MAX_CLAIMED = 8
MAX_SIGNERS = 5
MAX_REFERENCES = 4
MAX_RECIPIENTS = 50
MAX_PARSED = 4096  # bytes of one header
_MAX_DECODED = 600

_BRACKETED_ID = re.compile(rb"<([!-;=?-~]{1,250}+)>")
_BARE_ID = re.compile(rb"\s*+([!-;=?-~]{1,250}+)\s*+")


class Origin(msgspec.Struct, frozen=True, array_like=True):
    """Every string is bounded, printable and in lower case. New fields go last: this is stored."""

    address: str = ""  # of From; "" if it is missing or malformed, or if there are several
    claimed: tuple[str, ...] = ()  # every address in any From header, so that a second one dodges no block
    reply_to: str = ""
    list_id: str = ""
    message_id: str = ""  # like every id here, without its angle brackets
    replies_to: tuple[str, ...] = ()  # the ids in In-Reply-To and at the end of References
    dmarc: str = ""  # "pass", "fail" or ""; this and the next two are the site's own findings
    signers: tuple[str, ...] = ()  # the domains whose DKIM signatures hold
    spf_domain: str = ""  # the envelope sender's domain, if it passed SPF
    route: str = ""  # the domain, or else the network, of the public host that handed the mail over
    bounce: bool = False
    returned_id: str = ""  # the Message-ID of the message that a bounce returns

    @property
    def domain(self) -> str:
        return self.address.rpartition("@")[2]

    @property
    def authenticated(self) -> bool:
        """Whether the mail is known to come from the domain of its From address."""
        if not self.address or self.dmarc == "fail":
            return False
        domain = self.domain
        aligned = (is_within(domain, signer) or is_within(signer, domain) for signer in self.signers)
        return self.dmarc == "pass" or any(aligned)


def origin_of(structure: Structure, results: list[AuthResult]) -> Origin:
    """All but what `milter.message.bounces` finds. `results` are the believed ones."""
    first = structure.first
    address, claimed = _author(_from_headers(structure))
    if structure.headers_cut:  # another From may be among the headers that were not read
        address = ""
    reply_to = addresses(first[b"reply-to"][:MAX_PARSED], 1) if b"reply-to" in first else None
    origin = Origin(
        address=address,
        claimed=claimed,
        reply_to=reply_to[0] if reply_to else "",
        list_id=_last_id(first[b"list-id"]) if b"list-id" in first else "",
        message_id=message_id(senders_id(first[b"message-id"])) if b"message-id" in first else "",
        replies_to=_replies_to(first) if b"in-reply-to" in first or b"references" in first else (),
        route=route(structure.fields) if b"received" in first else "",
    )
    return _with_results(origin, results) if results else origin


def recipients(raw: bytes | bytearray) -> tuple[str, ...]:
    """The addresses in To, Cc and Bcc. They are no part of an extract, since delivery drops Bcc."""
    fields = walk(raw).fields
    headers = [value for name, value in fields if name.lower() in (b"to", b"cc", b"bcc")]
    found = (
        address
        for header in headers[:MAX_CLAIMED]
        for address in addresses(header[: 4 * MAX_PARSED], MAX_RECIPIENTS)
    )
    return tuple(dict.fromkeys(filter(None, found)))[:MAX_RECIPIENTS]


def message_id(header: bytes) -> str:
    found = _BRACKETED_ID.search(header, 0, MAX_PARSED) or _BARE_ID.fullmatch(header)
    return found[1].decode().lower() if found else ""


def _from_headers(structure: Structure) -> list[bytes]:
    return [value for name, value in structure.fields if name.lower() == b"from"]


def _author(headers: list[bytes]) -> tuple[str, tuple[str, ...]]:
    """The one From address, if there is just one, and all that are claimed."""
    if not headers:
        return "", ()
    found: list[str] = []
    limit = MAX_CLAIMED if len(headers) == 1 else 2
    for header in _both_ends(headers):
        parsed = addresses(header, limit) if len(header) <= MAX_PARSED else [""]
        if len(headers) == len(parsed) == 1 and parsed[0]:
            return parsed[0], (parsed[0],)
        found += parsed
        if not parsed:  # the whole header may be encoded, and a mail client then shows an address
            found += likely_addresses(header_text(header[:_MAX_DECODED]).encode(errors="replace"), limit)
        elif not all(parsed):
            found += likely_addresses(header[:MAX_PARSED] + b" " + header[-MAX_PARSED:], limit)
    return "", tuple(_both_ends(list(dict.fromkeys(filter(None, found)))))


def _both_ends(items: list[AnyStr]) -> list[AnyStr]:
    """Of too many senders, a mail client shows the first or the last."""
    half = MAX_CLAIMED // 2
    return items if len(items) <= MAX_CLAIMED else items[:half] + items[-half:]


def _last_id(header: bytes) -> str:
    """RFC 2919: a list's description comes before its id."""
    return message_id(header[max(header.rfind(b"<"), 0) :])


def _replies_to(first: dict[bytes, bytes]) -> tuple[str, ...]:
    parents = _BRACKETED_ID.findall(first.get(b"in-reply-to", b""), 0, MAX_PARSED)[:MAX_REFERENCES]
    ancestors = _BRACKETED_ID.findall(first.get(b"references", b"")[-MAX_PARSED:])[-MAX_REFERENCES:]
    return tuple(dict.fromkeys(b" ".join(parents + ancestors[::-1]).decode().lower().split()))


def _with_results(origin: Origin, results: list[AuthResult]) -> Origin:
    domains = [address.rpartition("@")[2] for address in origin.claimed]
    # Some verifiers name the parent domain, whose policy they applied.
    dmarc = {
        outcome
        for method, outcome, checked in results
        if method == "dmarc"
        and (
            checked is None
            or (not checked and outcome == "fail")  # a From that confuses the verifier gains nothing
            or any(is_within(domain, checked) for domain in domains)
        )
    }
    passed = [(method, domain) for method, outcome, domain in results if outcome == "pass" and domain]
    return msgspec.structs.replace(
        origin,
        dmarc="fail" if "fail" in dmarc else "pass" if dmarc == {"pass"} and origin.address else "",
        signers=tuple(dict.fromkeys(domain for method, domain in passed if method == "dkim"))[:MAX_SIGNERS],
        spf_domain=next((domain for method, domain in passed if method == "spf"), ""),
    )
