"""What mail programs write into a saved message to say that it is deleted, or where it was filed.

A reason to skip a message is worded to follow a count, as in "3 deleted in Thunderbird".
"""

import re
from collections.abc import Iterable

from milter.labels.label import ClassName
from milter.message.charsets import header_text

MAX_HEAD = 16 * 1024  # bytes searched for marks
MANY_LABELLED = 20  # messages; fewer may well have only labels of the user's own
_VALUE = rb":[ \t]*+(.*+(?:\n[ \t].*+)*)"
# Thunderbird and Gmail put their headers on top. Below a Received line they are the sender's own.
_END_OF_TOP = re.compile(rb"\n(?:\r?\n|Received:)")
_END_OF_HEADERS = re.compile(rb"\n\r?\n")
_TOP_MARK = re.compile(rb"\n(x-mozilla-status2?|x-gmail-labels)" + _VALUE, re.IGNORECASE)
_HEX = re.compile(rb"[0-9a-fA-F]{1,8}")
# Thunderbird leaves a message in the file until it compacts the folder: "Expunged" and "IMAPDeleted".
_THUNDERBIRD_DELETED = {b"x-mozilla-status": 0x0008, b"x-mozilla-status2": 0x0020_0000}
# Dovecot, UW IMAP and Alpine keep IMAP's flags, and the folder's own state, in an mbox's headers.
_IMAP_MARK = re.compile(rb"\n(?:\r?\n|(?P<deleted>X-Status: *[A-Z]{0,5}D)|(?P<state>X-IMAP: *\d+ \d+))")

_GMAIL_LABEL = re.compile(r'\s*(?:"([^"]*)"|([^,]+))')
# Google's export names the labels in the account's language. Many languages keep "Spam".
_GMAIL_SPAM = frozenset(
    {"spam", "junk", "pourriel", "roskaposti", "skräppost", "søppelpost", "спам", "ανεπιθύμητα"}
    | {"迷惑メール", "垃圾邮件", "垃圾郵件", "스팸함"}
)
_GMAIL_TRASH = frozenset(
    {"trash", "bin", "papierkorb", "corbeille", "papelera", "cestino", "lixeira", "prullenbak", "kosz", "koš"}
    | {"papperskorgen", "papirkurv", "roskakori", "корзина", "ゴミ箱", "已删除邮件", "垃圾桶", "휴지통"}
)
# The inbox, in the languages whose Spam is known, and what else an English export may have throughout.
_GMAIL_ORDINARY = frozenset(
    {"inbox", "archived", "sent", "opened", "unread", "posteingang", "boîte de réception", "recibidos"}
    | {"posta in arrivo", "caixa de entrada", "postvak in", "odebrane", "doručená pošta", "inkorgen"}
    | {"indbakke", "innboks", "postilaatikko", "входящие", "εισερχόμενα", "受信トレイ", "收件箱", "收件匣"}
    | {"받은편지함"}
)
_GMAIL_KNOWN = _GMAIL_SPAM | _GMAIL_TRASH | _GMAIL_ORDINARY


def is_export_in_unknown_language(messages: Iterable[bytes]) -> bool:
    """Whether this is Google's export, with no known label by which to tell its Spam from the rest."""
    labelled = 0
    for raw in messages:
        value = _top_marks(b"\n" + raw[:MAX_HEAD]).get(b"x-gmail-labels")
        if value is not None:
            if _gmail_labels(value) & _GMAIL_KNOWN:
                return False
            labelled += 1
        elif not labelled:  # any other mbox is not read twice
            return False
    return labelled >= MANY_LABELLED


def reason_to_skip(raw: bytes, label: ClassName | None, in_mbox: bool) -> str | None:
    """Why this message should not be read, or not be learnt under `label`."""
    head = b"\n" + raw[:MAX_HEAD]
    # Older programs put them last. A sender who forges one gains nothing by not being learnt as ham.
    marks = _top_marks(head, _END_OF_HEADERS if label == "ham" else _END_OF_TOP)
    if marks and _deleted_in_thunderbird(marks):
        return "deleted in Thunderbird"
    if in_mbox and (mark := _IMAP_MARK.search(head)) and mark.lastgroup:
        return "deleted in an mbox" if mark["deleted"] else "holding an IMAP server's own data"
    if label and b"x-gmail-labels" in marks:
        return _contradiction(_gmail_labels(marks[b"x-gmail-labels"]), label)
    return None


def _top_marks(head: bytes, until: re.Pattern[bytes] = _END_OF_TOP) -> dict[bytes, bytes]:
    end = until.search(head)
    found = _TOP_MARK.findall(head, 0, end.start() if end else len(head))
    return {name.lower(): value for name, value in reversed(found)} if found else {}


def _deleted_in_thunderbird(marks: dict[bytes, bytes]) -> bool:
    for name, deleted in _THUNDERBIRD_DELETED.items():
        if (flags := _HEX.match(marks.get(name, b""))) and int(flags[0], 16) & deleted:
            return True
    return False


def _gmail_labels(value: bytes) -> set[str]:
    """The whole list may be one encoded word, so it is decoded before it is split."""
    text = header_text(b" ".join(value.split()))
    return {(quoted or bare).strip().lower() for quoted, bare in _GMAIL_LABEL.findall(text)}


def _contradiction(gmail_labels: set[str], label: ClassName) -> str | None:
    if gmail_labels & _GMAIL_SPAM:
        return "labelled Spam by Gmail" if label == "ham" else None
    if label == "spam":
        return "not labelled Spam by Gmail"
    return "deleted in Gmail" if gmail_labels & _GMAIL_TRASH else None
