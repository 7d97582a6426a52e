"""Small messages, and what mail servers and mail stores do to them."""

import base64
import quopri
import re

from milter.scoring.verdict import Verdict
from tests.mail import tag

OURS = Verdict("spam", 7.5, 0.99).headers()


def part(body, kind="text/plain", encoding="8bit", headers=""):
    body = body.encode() if isinstance(body, str) else body
    encode = {"base64": base64.encodebytes, "quoted-printable": quopri.encodestring}.get(encoding, bytes)
    return f"{headers}Content-Type: {kind}\nContent-Transfer-Encoding: {encoding}\n\n".encode() + encode(body)


def page(html):
    return part(html, "text/html")


def multipart(*parts, subtype="mixed", boundary="b", headers=""):
    head = f'{headers}Content-Type: multipart/{subtype}; boundary="{boundary}"\n\npreamble'
    delimiter = f"\n--{boundary}".encode()
    return (
        head.encode() + b"".join(delimiter + b"\n" + each for each in parts) + delimiter + b"--\nepilogue\n"
    )


def crlf(raw):
    return raw.replace(b"\n", b"\r\n")


def delivered(raw):
    """As Dovecot serves it after Postfix has passed it on."""
    lines = []
    for line in raw.replace(b"\r", b" ").replace(b"\0", b"\x80").split(b"\n"):
        while len(line) > 998:
            lines.append(line[:998])
            line = b" " + line[998:]
        lines.append(line)
    added = (
        b"Return-Path: <a@example.net>\nDelivered-To: b@example.org\nX-Original-To: b@example.org\n"
        b"Received: from mx.example.org ([10.0.0.2])\n\tby imap with LMTP id x; Mon, 4 Jan 2027 10:00:00\n"
        b"Received: from localhost (localhost [127.0.0.1])\n\tby mx.example.org (Postfix) with ESMTP id 4F\n"
    )
    return crlf(added + b"\n".join(lines))


def in_mbox(raw):
    quoted = re.sub(rb"\n(>*From )", rb"\n>\1", raw)
    return b"From a@example.net Mon Jan  4 10:00:00 2027\nStatus: RO\nX-UID: 7\n" + quoted + b"\n"


COPIES = {
    "tagged": lambda raw: tag(raw, OURS, "[SPAM]"),
    "delivered": delivered,
    "tagged and delivered": lambda raw: delivered(tag(raw, OURS)),
    "crlf": crlf,
    "mbox": in_mbox,
    "exim": lambda raw: b"From MAILER-DAEMON Mon Jan 04 10:00:00 2027\nX-Envelope-From: <a@b>\n" + raw,
    "byte-order mark": lambda raw: b"\xef\xbb\xbf" + raw,
    "blank lines": lambda raw: b"\n \n" + raw + b"\n\n",
    "blank lines, then tagged": lambda raw: tag(b"\n" + raw, OURS),
    "seen by SpamAssassin": lambda raw: b"X-Spam-Report: a\n" + b"\t* 0.1 RULE\n" * 40 + raw,
    "bytearray": bytearray,
}
