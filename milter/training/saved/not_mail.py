"""Telling mail from the other files that lie beside it.

Whatever starts with one of mail's headers is mail. So is plain text without one, which is how collections of
message bodies come, unless its first bytes or its name show it to be something else.
"""

import re
from pathlib import PurePath

START = 1024  # bytes that are looked at

_LEAD_IN = rb"(?>(?:\xef\xbb\xbf)?\s*)"
_TAR = rb"(?s:.{257})ustar[ \0]"  # it starts with a file's name, which in a Maildir has a colon
_HEADER_NAME = rb"(?i:[a-z]\w*+-[\w.-]++|received|from|to|cc|subject|date|sender|status|path)"
_HEADER = re.compile(rb"%b(?!%b)(?:%b[ \t]*+:|From )" % (_LEAD_IN, _TAR, _HEADER_NAME))
_CONTROL_CHARACTER = re.compile(rb"[\x00-\x08\x0e-\x1a\x1c-\x1f]")  # ISO-2022-JP is text, and has escapes
_MAX_CONTROL_SHARE = 0.03  # text has a stray one now and then; a ninth of random bytes are such

_SIGNATURES = {
    "empty": rb"\Z",
    "UTF-16 text; save it as UTF-8": rb"\xff\xfe|\xfe\xff|(?:[ -~]\0){4}|(?:\0[ -~]){4}",
    "encrypted by Dovecot; read it over IMAP": rb"CRYPTED\x03\x07",
    "encrypted": rb"-----BEGIN PGP MESSAGE|age-encryption\.org/|Salted__",
    "compressed with LZ4; read it over IMAP": rb"Dovecot-LZ4",
    "in Dovecot's dbox format; read it over IMAP": rb"\d M[0-9a-f]+ C[0-9a-f]+\s",
    "an MMDF or Babyl mailbox; convert it to an mbox": rb"\x01{4}\r?\n|BABYL OPTIONS:",
    "a list of an IMAP server's UIDs": rb"\d V?\d+ N?\d+(?: [A-Z]\w+)*\r?\n",
    "a list of UIDs or keywords": rb"(?:\d+(?:[ \t]\S+)?\r?\n){2}|(?:Far|Master)UidValidity ",
    "a key or a certificate": rb"-----BEGIN [A-Z ]*(?:KEY|CERTIFICATE)",
    "Thunderbird's index of a folder": rb"// <!-- <mdb:mork",
    "in Outlook's or Office's own format; save it as .eml": rb"\xd0\xcf\x11\xe0|!BDN",
    "an archive; unpack it first": rb"PK\x03\x04|" + _TAR,
    "a PDF": rb"%PDF-",
    "a document": rb"%!PS|\{\\rtf|<\?xml",
    "JSON": rb'\{\s*"|\[\s*[{"]',
    "a calendar or an address card": rb"(?i:BEGIN:V)",
    "an index of messages, for `evaluate`": rb"(?:(?i:spam|ham)[ \t]+\S*[/\\.\d]\S*\s*(?:\n|\Z)){2}",
}
_HOUSEKEEPING = re.compile(
    r"dovecot[-.].*|courier.*|cyrus\..*|maildirsize|maildirfolder|subscriptions|table_of_contents"
    r"|.*\.(?:msf|dat|index|cmeta|lock|log|sieve|conf|ini|toml|ya?ml)"
)


def what_else(start: bytes, name: str = "") -> str | None:
    """What a file is, to follow "it is", if it is not mail. `start` is its first bytes."""
    if _HEADER.match(start):
        return None
    for kind, signature in _SIGNATURES.items():
        if re.match(rb"%b(?:%b)" % (_LEAD_IN, signature), start):
            return kind
    if b"\0" in start or len(_CONTROL_CHARACTER.findall(start)) > 1 + _MAX_CONTROL_SHARE * len(start):
        return "binary"
    return _by_name(PurePath(name))


def _by_name(path: PurePath) -> str | None:
    from mimetypes import types_map

    if _HOUSEKEEPING.fullmatch(path.name):
        return "a mail program's own file"
    if types_map.get(path.suffix.lower(), "text/plain") not in ("text/plain", "message/rfc822"):
        return f"a {path.suffix} file without mail headers"
    return None
