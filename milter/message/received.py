"""A Received header, reduced to what every interface can know about the hop.

The milter is not shown the newest Received and makes one up from the connection, so the rest of
the header (receiver, queue id, date) would make verdicts differ by interface. Hops inside a private
network differ by the mail's route, and are left out.
"""

import re
from ipaddress import ip_network

from milter.message.addresses import canonical_domain
from milter.message.mime import Fields

_MAX_READ = 600  # bytes of one header

_PRIVATE = (
    rb"(?:0|10|127|192\.168|169\.254|172\.(?:1[6-9]|2\d|3[01])|100\.(?:6[4-9]|[7-9]\d|1[01]\d|12[0-7]))\."
    rb"|(?![23][0-9a-f]{3}:)[0-9a-f]*+:"  # public IPv6 is 2000::/3
)
# Postfix, Sendmail:  from HELO (USER@NAME [ADDRESS])
# qmail:              from NAME (HELO HELO) (ADDRESS)
# Exim:               from NAME ([ADDRESS]:PORT helo=HELO)   or   from [ADDRESS] (helo=HELO)
# `(?:x|)` is `(?:x)?`, but quicker.
_HOP = re.compile(
    rb"from\s++(?:(?P<first>[!-\xff]++)\s++|)(?:\(helo (?P<qmail>[^\s)]*+)\)\s++|)"
    rb"\(?(?:[!-?A-\xff]*+@|)(?:(?P<name>[a-z0-9_.-]++)\s++|)\[?(?:ipv6:|)(?:::ffff:|)"
    rb"(?:%b|(?P<address>\d++\.\d++\.\d++\.\d++|[0-9a-f]*+:[0-9a-f:]++)"
    rb"(?:\]\S*+\s++\(?(?:port=\d++\s|)helo=(?P<exim>[^\s)]++)|))" % _PRIVATE
)


def public_hop(received: bytes) -> bytes:
    """`HELO NAME ADDRESS` of the sending host, or nothing if it is not shown or not public."""
    received = received[:_MAX_READ].lower()
    hop = _HOP.match(received)
    if not hop or not hop["address"]:
        return b""
    first, qmail, name, address, exim = hop.groups()
    if qmail or exim or (not name and b"(exim " in received):
        helo, name = qmail or exim or first, first
    else:
        helo = first
    return b"%b %b %b" % (helo or b"[%b]" % address, name or b"unknown", address)


def route(fields: Fields) -> str:
    """The domain, or else the network, of the topmost public hop's sending host. "" if there is none."""
    for name, value in fields:
        if name.lower() == b"received" and (hop := public_hop(value)):
            _, host, address = hop.rsplit(b" ", 2)
            # Sendmail shows a name that it could not verify, and says so.
            return _route(b"unknown" if b"(may be forged)" in value else host, address)
    return ""


def _route(host: bytes, address: bytes) -> str:
    *labels, top_level = canonical_domain(host.decode("ascii", "replace")).split(".")
    if labels and not top_level.isdigit():
        # Many countries register names under a short second level, such as co.uk and com.br.
        under_second_level = len(top_level) == 2 and len(labels[-1]) <= 3
        return ".".join([*labels[-2 if under_second_level else -1 :], top_level])
    if b":" not in address:  # ip_network takes ten times as long
        return address[:15].rpartition(b".")[0].decode() + ".0/24"
    try:
        return str(ip_network(f"{address.decode()}/48", strict=False))
    except ValueError:
        return ""
