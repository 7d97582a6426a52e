"""Typing, listing and removing rules. Each change reaches a running daemon by itself."""

import re
from collections.abc import Callable, Iterable, Iterator

from milter.config import Settings
from milter.errors import NbmilterError
from milter.labels.label import ADMIN
from milter.labels.rules import Action, Rule, is_copy
from milter.message.origin import canonical_address, canonical_domain
from milter.store import rules
from milter.store.database import Database
from milter.store.rules import StoredRule
from milter.training.trainer import Trainer

# SpamAssassin's settings, under their present and their earlier names
_SETTINGS = {"allow": ("welcomelist_from", "whitelist_from"), "block": ("blocklist_from", "blacklist_from")}
_WHOLE_DOMAIN = re.compile(r"(?:\*?@(?:\*\.)?|\*\.)(.*)", re.DOTALL)
_COMMENT = re.compile(r"(?<!\S)#.*")


def parse_sender(text: str) -> str:
    """An address, or `@domain`. SpamAssassin's `*@domain` and `*.domain` are taken for the latter."""
    written = text.strip()
    if whole := _WHOLE_DOMAIN.fullmatch(written):
        sender = (domain := canonical_domain(whole[1])) and "@" + domain
    else:
        sender = canonical_address(written.removeprefix("<").removesuffix(">"))
    if not sender or "*" in sender or "?" in sender:
        raise NbmilterError(
            f'"{text[:100]}" is neither an address, such as ann@example.org, nor @example.org'
        )
    return sender


def senders_in(file: bytes, name: str, action: Action, passed_over: Callable[[str], None]) -> Iterator[str]:
    """Those of a file with a sender a line, or of a SpamAssassin config, whose other lines are ignored."""
    for number, line in enumerate(file.decode("utf-8-sig", "replace").splitlines(), 1):
        words = _COMMENT.sub("", line).split()
        setting = words[0].lower() if words else ""
        try:
            if setting in _SETTINGS[action]:
                yield from map(parse_sender, words[1:] or [line])
            elif len(words) == 1 and not setting.isalpha():  # a config has lines such as `endif`
                yield parse_sender(words[0])
            elif setting.startswith(tuple(each.removesuffix("from") for each in _SETTINGS[action])):
                passed_over(f"{name}, line {number}: {words[0]} has no equal here, and is left out")
        except NbmilterError as error:
            raise NbmilterError(f"{name}, line {number}: {error}") from None


def add_rules(
    database: Database, settings: Settings, action: Action, senders: Iterable[str], user: str = ADMIN
) -> int:
    """Returns how many are new or changed. If any sender is malformed, none is added."""
    owner = settings.user(user)
    typed = [Rule(owner, parse_sender(sender), action, typed=True) for sender in senders]
    changed = rules.add_typed(database, typed)
    Trainer(database, settings).update()
    return changed


def remove_rule(database: Database, settings: Settings, rule_id: int) -> Rule:
    if not (removed := rules.remove(database, rule_id)):
        raise NbmilterError(f"there is no rule {rule_id}; `nbmilter rules` lists them")
    Trainer(database, settings).update()
    return removed


def list_rules(
    database: Database, settings: Settings, user: str | None = None, copies: bool = False
) -> list[StoredRule]:
    """From the oldest. `copies` adds the rules by which each corrected message keeps its verdict."""
    found = rules.list_rules(database, None if user is None else settings.user(user))
    return [each for each in found if copies or not is_copy(each.rule.sender)]
