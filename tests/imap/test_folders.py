"""Choosing folders from a server's LIST."""

from types import SimpleNamespace

import pytest

from milter.config import ImapAccount
from milter.imap.connection import Mailbox
from milter.imap.folders import choose

MARKED = {"INBOX": "", "Bin": "\\Junk", "Old": "\\Archive", "Out": "\\Sent", "Sent": "", "Spam": ""}


def chosen(folders, **keys):
    listed = [(uses.encode().split(), b".", name) for name, uses in folders.items()]
    account = ImapAccount("host", "ann", password_command="true", **keys)
    return choose(
        SimpleNamespace(list_folders=lambda: listed, has_capability=lambda _: False), Mailbox(account, "ann")
    )


@pytest.mark.parametrize(
    ("folders", "keys", "sent"),
    [
        (MARKED, {}, ["Out"]),
        ({"INBOX": "", "INBOX.Sent Items": "", "Work.Sent": ""}, {}, ["INBOX.Sent Items"]),
        ({"INBOX": ""}, {}, []),
        (MARKED, {"sent": ("sent", "Absent")}, ["Sent"]),
        (MARKED, {"sent": ()}, []),
    ],
)
def test_the_sent_folder_is_the_one_in_the_config_or_so_marked_or_so_named(folders, keys, sent):
    assert chosen(folders, **keys).sent == sent


def test_a_sent_folder_is_not_ham_by_default():
    assert chosen(MARKED, sent=("Old",)).ham == ["INBOX"]


@pytest.mark.parametrize(
    ("keys", "swapped"),
    [
        ({}, False),
        ({"spam": ("Bin", "Spam"), "ham": ("INBOX", "Old", "Out")}, False),
        *(({"spam": (name,)}, True) for name in ("inbox", "Old", "Out")),
        *(({"ham": (name,)}, True) for name in ("Bin", "spam")),
    ],
)
def test_folders_that_look_swapped_are_noticed(keys, swapped):
    assert chosen(MARKED, **keys).swapped == swapped


@pytest.mark.parametrize(
    ("all_mail", "keys", "ham"),
    [
        ("[Gmail]/All Mail", {}, ["INBOX", "[Gmail]/All Mail"]),
        ("[Gmail]/All Mail", {"ham": ("[Gmail]/All Mail",)}, ["INBOX", "[Gmail]/All Mail"]),
        ("[Gmail]/All Mail", {"spam": ("Scams",)}, ["INBOX"]),
        ("virtual.All", {}, ["INBOX"]),
    ],
)
def test_all_mail_is_ham_by_default_only_where_it_cannot_hold_spam(all_mail, keys, ham):
    assert chosen({"INBOX": "", all_mail: "\\All", "Bin": "\\Junk", "Scams": ""}, **keys).ham == ham
