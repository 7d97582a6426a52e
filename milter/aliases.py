"""Whose address this is: the config's aliases, and Postfix's virtual(5) and aliases(5) files.

Nothing here raises. A file that cannot be read is logged and counts as empty, so that mail goes on.
"""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path

from milter.errors import printable

_COMMENT = re.compile(r"(?<!\S)#.*")
_CONTINUATION = re.compile(r"\n\s*[ \t](?=\S)")
_ENTRY = re.compile(r'^[ \t]*("[^"\n]+"|[^\s:]+)[ \t]*[ \t:](.*)', re.MULTILINE)
_NOT_A_USER = re.compile(r'[|/:"<(]')  # as in a command, a file and an :include:
_DETAIL = re.compile(r"(?<=.)\+[^@]*")


class AliasFile:
    """The file as it is now. Two are equal if they say the same, so a reload notices a change."""

    def __init__(self, path: Path) -> None:
        self.path, self.problem, text = path, "", ""
        try:
            text = path.read_text("utf-8-sig", "replace")
        except (OSError, ValueError) as error:
            self.problem = printable(
                f"cannot read the alias file {path}: {getattr(error, 'strerror', error)}"
            )
        if "\0" in text:
            self.problem, text = printable(f"the alias file {path} is not UTF-8 text"), ""
        if self.problem:
            _warn_once(self.problem)
        self.targets = dict(reversed(list(_entries(text))))  # for Postfix too, the first of two counts

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AliasFile) and self.targets == other.targets

    def __hash__(self) -> int:
        return len(self.targets)


@cache
def _warn_once(problem: str) -> None:
    """A watch reads its config over and over."""
    logging.getLogger("nbmilter").warning("%s; going on without it", problem)


def _entries(text: str) -> Iterator[tuple[str, list[str]]]:
    for name, value in _ENTRY.findall(_CONTINUATION.sub(" ", _COMMENT.sub("", text.lower()))):
        name, targets = name.strip('"'), value.replace(",", " ").replace("\\", "").split()
        # Whoever keeps their mail, and only passes on a copy, is a user in their own right.
        yield name, [name] if not targets or name in targets or _NOT_A_USER.search(value) else targets


class Aliases:
    def __init__(
        self, own: Mapping[str, str], files: Sequence[AliasFile], local_domains: Sequence[str]
    ) -> None:
        self._local_domains = {domain.lower() for domain in local_domains}
        self._targets: dict[str, list[str]] = {}
        for file in reversed(files):
            self._targets |= file.targets
        self._targets |= {alias: [user.lower()] for alias, user in own.items()}

    def user(self, address: str) -> str:
        """An alias for several users goes by its own name."""
        first, *others = self.users(address)
        return _without_detail(_spelt_plainly(address)) if others else first

    def users(self, address: str) -> tuple[str, ...]:
        """At least one. Aliases are followed to their end, and a loop ends where it began."""
        address = _spelt_plainly(address)
        users, seen, waiting = [], {address}, [address]
        for name in waiting:  # which grows meanwhile
            targets = self._next(name)
            if not targets:
                users.append(printable(_without_detail(name)))
            for target in targets:
                if target not in seen:
                    seen.add(target)
                    waiting.append(target)
        return tuple(dict.fromkeys(users)) or (_without_detail(address),)

    def _next(self, address: str) -> list[str]:
        """Where mail to this address goes, by Postfix's order of search. Nowhere, if it is a mailbox."""
        plain = _without_detail(address)
        name, at, domain = plain.partition("@")
        is_local = domain in self._local_domains
        targets = self._targets.get(address) or self._targets.get(plain)
        if not targets and at and not (is_local and name in self._targets):
            targets = self._targets.get("@" + domain)  # a catch-all
        targets = [name + each if each.startswith("@") else each for each in targets or ()]
        if targets and plain not in map(_without_detail, targets):
            return targets
        return [name] if is_local else []


def _spelt_plainly(address: str) -> str:
    return printable(address.strip().strip("<>").lower())  # so that a database can hold it


def _without_detail(address: str) -> str:
    return _DETAIL.sub("", address, count=1) if "+" in address else address
