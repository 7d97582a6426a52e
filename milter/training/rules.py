"""Typing, listing and removing rules. Each change reaches a running daemon by itself."""

import re
from collections.abc import Callable, Iterable

from milter.config import Settings
from milter.errors import NbmilterError, printable
from milter.labels.label import ADMIN
from milter.labels.rules import MAX_DOMAIN_PARTS, Action, Rule, is_copy
from milter.message.origin import canonical_address, canonical_domain
from milter.store import removal, rules
from milter.store.database import Database
from milter.store.history import search
from milter.store.rules import StoredRule
from milter.training.history import History
from milter.training.trainer import Trainer

# SpamAssassin's settings, under their present and their earlier names, such as `unwhitelist_from`
_SETTING = re.compile(r"(un|def_|)(welcome|white|block|black)list_(\w+)", re.IGNORECASE)
_ACTIONS = {"welcome": "allow", "white": "allow", "block": "block", "black": "block"}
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
            f'"{printable(text[:100])}" is neither an address, such as ann@example.org, nor @example.org'
        )
    if whole and sender.count(".") >= MAX_DOMAIN_PARTS:
        raise NbmilterError(f'"{sender}" has over {MAX_DOMAIN_PARTS} parts; name a domain that it is under')
    return sender


def senders_in(file: bytes, name: str, action: Action, passed_over: Callable[[str], None]) -> list[str]:
    """Those of a list of senders, or of a SpamAssassin config, whose other settings are ignored."""
    if b"\0" in file:
        raise NbmilterError(f"{name}: not UTF-8 text; save it as UTF-8")
    text = file.decode("utf-8-sig", "surrogateescape")  # a comment may be in any charset
    lines = [_COMMENT.sub("", line).replace(",", " ").split() for line in text.splitlines()]
    is_config = any(_SETTING.fullmatch(words[0]) for words in lines if words)
    senders: dict[str, None] = {}
    for number, words in enumerate(lines, 1):
        try:
            if not words or not (setting := _SETTING.fullmatch(words[0])):
                if not is_config or "@" in "".join(words[:1]):
                    senders |= dict.fromkeys(map(parse_sender, words))
                continue
            prefix, kind, subject = map(str.lower, setting.groups())
            if _ACTIONS[kind] != action:
                continue
            if subject != "from" or prefix == "def_":
                passed_over(f"{name}, line {number}: {words[0]} has no equal here, and is left out")
                continue
            for sender in map(parse_sender, words[1:] or words):
                if prefix == "un":
                    senders.pop(sender, None)
                else:
                    senders[sender] = None
        except NbmilterError as error:
            raise NbmilterError(f"{name}, line {number}: {error}") from None
    return list(senders)


def add_rules(
    database: Database, settings: Settings, action: Action, senders: Iterable[str], user: str = ADMIN
) -> int:
    """Returns how many are new or changed. If any sender is malformed, none is added."""
    owner, *others = members = settings.users(user)
    if others:
        raise NbmilterError(
            printable(f"{user} is an alias; name one of its users: {', '.join(members[:10])}")
        )
    typed = [Rule(owner, parse_sender(sender), action, typed=True) for sender in senders]
    changed = rules.add_typed(database, typed)
    Trainer(database, settings).update()
    return changed


def known_users(database: Database, settings: Settings, history: History | None = None) -> set[str]:
    """Everyone for whom something is stored, by today's names. A rule for anyone else may be a slip."""
    names = [*removal.stored_users(database), *(search.stored_users(history.database) if history else ())]
    return {settings.user(name) for name in names if name != ADMIN}


def remove_rule(database: Database, settings: Settings, rule_id: int) -> Rule:
    if not (removed := rules.remove(database, rule_id)):
        raise NbmilterError(f"there is no rule {rule_id}; `nbmilter rules` lists them")
    Trainer(database, settings).update()
    return removed


def list_rules(
    database: Database, settings: Settings, user: str | None = None, copies: bool = False
) -> list[StoredRule]:
    """From the oldest. `copies` adds the rules by which each corrected message keeps its verdict."""
    found = rules.list_rules(database)
    if user is not None:
        names = settings.names_of(user, {each.rule.user for each in found})
        found = [each for each in found if each.rule.user in names]
    return [each for each in found if copies or not is_copy(each.rule.sender)]
