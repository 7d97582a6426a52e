"""Trying an IMAP account that the admin names, and settling its folders."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from milter.config import ImapAccount
from milter.errors import NbmilterError
from milter.imap.connection import read_password
from milter.imap.folders import Folders, survey

# Given a label and the proposed folders, it returns others, or None to take the proposal.
Ask = Callable[[str, list[str]], list[str] | None]


def account_of(table: dict[str, Any], password_file: Path | None = None) -> ImapAccount:
    try:
        return ImapAccount(**table, password_file=password_file or Path(os.devnull))
    except ValueError as error:
        raise NbmilterError(str(error)) from None


def password_in(file: Path, table: dict[str, Any]) -> str:
    return read_password(account_of(table, file))


def settle_folders(table: dict[str, Any], password: str, found: Folders, ask: Ask) -> dict[str, Any]:
    """The table with its `spam` and `ham`, each of which the server has."""
    table = dict(table)
    for label, proposed in (("spam", found.spam), ("ham", found.ham)):
        if not proposed and len(found.every) == 1:
            raise NbmilterError(f"this account has only {found.every[0]}: create a folder named Junk first")
        if answer := ask(label, proposed):
            table[label] = answer
        elif not proposed:
            raise NbmilterError(f"found no folder of {label}: name one with --{label}")
        elif not table.get("users"):  # with a master login, each user's own are found by special use
            table[label] = proposed
    survey(account_of(table), password)
    return table
