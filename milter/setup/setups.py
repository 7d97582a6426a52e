"""The set-ups that `init` offers, and what each puts in the config."""

from typing import NamedTuple

MILTER = {"milter": {"listen": "127.0.0.1:8894"}}
PROXY = {"smtp": {"listen": "127.0.0.1:10025", "relay": "127.0.0.1:10026"}}
LMTP = {"lmtp": {"listen": "127.0.0.1:10024", "relay": "127.0.0.1:2424"}}
SPAMD = {"spamd": {"listen": "127.0.0.1:783"}}


class Setup(NamedTuple):
    summary: str
    listeners: dict[str, dict[str, str]]


SETUPS = {
    "postfix": Setup("Postfix, as a milter", MILTER),
    "postfix-before-queue": Setup("Postfix, as its smtpd_proxy_filter", PROXY),
    "postfix-after-queue": Setup("Postfix, as its content_filter", PROXY),
    "lmtp": Setup("between Postfix and Dovecot, with a verdict for each recipient", LMTP),
    "exim": Setup("Exim, as its spamd", SPAMD),
    "sendmail": Setup("Sendmail, as a milter", MILTER),
    "mailbox": Setup("no mail server, only an IMAP account", {}),
}
