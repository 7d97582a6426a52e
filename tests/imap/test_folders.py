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
    return choose(SimpleNamespace(list_folders=lambda: listed), Mailbox(account, "ann"))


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
