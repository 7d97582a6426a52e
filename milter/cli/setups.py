"""The set-ups that `init` offers: what each puts in the config, and what is left for the admin to do."""

from typing import NamedTuple

MILTER = {"milter": {"listen": "127.0.0.1:8894"}}
PROXY = {"smtp": {"listen": "127.0.0.1:10025", "relay": "127.0.0.1:10026"}}
LMTP = {"lmtp": {"listen": "127.0.0.1:10024", "relay": "127.0.0.1:2424"}}
SPAMD = {"spamd": {"listen": "127.0.0.1:783"}}

MASTER_CF = "In /etc/postfix/master.cf, put this in place of the `smtp inet` line, and run `postfix reload`"
SIEVE = {
    "spam.sieve": "With dovecot-lmtpd and dovecot-sieve installed, save this as /etc/dovecot/spam.sieve,"
    "\nand run `sievec /etc/dovecot/spam.sieve`",
    "dovecot-sieve.conf": "Add this to /etc/dovecot/local.conf, and run `doveadm reload`",
}
DELIVERY = {
    "dovecot-delivery.conf": "Sieve runs only if Dovecot delivers the mail. If `postconf -n | grep lmtp`"
    " shows nothing,\nadd this to local.conf too, and run `doveadm reload`",
    "postfix-delivery.cf": "In that case, also set this in /etc/postfix/main.cf, and run `postfix reload`"
    "\n(it replaces procmail; for virtual mailboxes, the parameter is virtual_transport)",
}


class Setup(NamedTuple):
    summary: str
    listeners: dict[str, dict[str, str]]
    snippets: dict[str, str]  # each with where it goes


SETUPS = {
    "postfix": Setup("Postfix, as a milter", MILTER, {"postfix-milter.cf": MASTER_CF, **SIEVE, **DELIVERY}),
    "postfix-before-queue": Setup(
        "Postfix, as its smtpd_proxy_filter",
        PROXY,
        {"postfix-before-queue.cf": MASTER_CF, **SIEVE, **DELIVERY},
    ),
    "postfix-after-queue": Setup(
        "Postfix, as its content_filter", PROXY, {"postfix-after-queue.cf": MASTER_CF, **SIEVE, **DELIVERY}
    ),
    "lmtp": Setup(
        "between Postfix and Dovecot, with a verdict for each recipient",
        LMTP,
        {
            "dovecot-lmtp.conf": "Add this to /etc/dovecot/local.conf",
            **SIEVE,
            "postfix-lmtp.cf": "Set this in /etc/postfix/main.cf, and run `postfix reload`"
            "\n(for system users, name it mailbox_transport, and give Dovecot `auth_username_format = %Ln`)",
        },
    ),
    "exim": Setup(
        "Exim, as its spamd",
        SPAMD,
        {
            "exim-main.conf": "Add this to the main section of Exim's config",
            "exim-acl.conf": "Add this to its DATA ACL, before the final `accept`, and restart Exim",
            **SIEVE,
        },
    ),
    "sendmail": Setup(
        "Sendmail, as a milter",
        MILTER,
        {"sendmail.mc": "Put this in sendmail.mc in place of the MTA's DAEMON_OPTIONS, and rebuild", **SIEVE},
    ),
    "mailbox": Setup("no mail server, only an IMAP account", {}, {}),
}
