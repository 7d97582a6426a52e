"""The rows that decide verdicts by sender: typed and learnt rules, and digests of the users' own mail."""

import os
import time
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from milter.labels.label import ADMIN, Strength
from milter.labels.rules import Rule, Source, Sourced
from milter.labels.standing import own_labels
from milter.scoring.rulebook import pack_rulebook
from milter.store import ledger
from milter.store.database import Database
from milter.store.removal import not_erased
from milter.store.rows import chunks, delete_where, insert_rows, rows_where
from milter.store.schema import labels, messages, rulebooks, rules, sent, state

MAX_SENT = 500_000  # digests, about three to a message; past it the oldest go

_RULE = msgspec.msgpack.Decoder(Rule)
_SOURCES = sa.select(messages.c.identity, *messages.c[Source._fields])


class StoredRule(NamedTuple):
    id: int
    made: float
    removed: bool
    rule: Rule


class LearntRules(NamedTuple):
    rules: list[Rule]
    senders: set[str] | None  # on which these are all the learnt rules; None for any


def read_rules(
    connection: sa.Connection, *which: sa.ColumnElement[bool], senders: Iterable[str] | None = None
) -> list[StoredRule]:
    query = sa.select(*rules.c[StoredRule._fields]).where(*which).order_by(rules.c.id)
    rows = (
        connection.execute(query)
        if senders is None
        else rows_where(connection, query, rules.c.sender, senders)
    )
    return [StoredRule(id, made, removed, _RULE.decode(blob)) for id, made, removed, blob in rows]


def list_rules(database: Database) -> list[StoredRule]:
    with database.reading() as connection:
        return read_rules(connection, ~rules.c.removed)


def add_typed(database: Database, typed: Collection[Rule]) -> int:
    """Each replaces the typed rule on the same user and sender. Returns how many are new or changed."""
    with database.writing() as connection:
        existing = read_rules(connection, rules.c.typed, senders={rule.sender for rule in typed})
        changed = _store(connection, typed, existing)
        if changed:
            _note_change(connection)
        return changed


def remove(database: Database, rule_id: int) -> Rule | None:
    """A learnt rule is not learnt again until its user acts again."""
    with database.writing() as connection:
        if not (found := read_rules(connection, rules.c.id == rule_id, ~rules.c.removed)):
            return None
        rule = found[0].rule
        if rule.typed:
            connection.execute(rules.delete().where(rules.c.id == rule_id))
        else:
            for ids in chunks([rule_id, *_copy_rules_behind(connection, rule)]):
                connection.execute(rules.update().where(rules.c.id.in_(ids)).values(removed=True))
        _note_change(connection)
        return rule


def _copy_rules_behind(connection: sa.Connection, rule: Rule) -> list[int]:
    """They would go on deciding the sender's next message, which is often much like the last."""
    theirs = read_rules(connection, rules.c.user == rule.user, ~rules.c.typed)
    return [
        each.id for each in theirs if each.rule.action == rule.action and rule.sender in each.rule.written_by
    ]


def possibly_corrected(connection: sa.Connection) -> set[bytes]:
    """The messages with an act that is more than one of a bulk that says nothing against us."""
    stands_out = labels.c.taken_for_spam.is_not(None) | labels.c.state.in_(("personal", "held"))
    telling = (labels.c.strength == Strength.ACT) | ((labels.c.strength == Strength.BULK) & stands_out)
    return set(connection.scalars(sa.select(labels.c.identity).where(telling)))


def labels_on_senders(
    connection: sa.Connection, identities: Collection[bytes] | None
) -> tuple[list[Sourced], list[Source]]:
    """The users' own labels on all mail from the senders and lists of these messages, and their sources.

    By default they are the messages that were possibly corrected.
    """
    identities = possibly_corrected(connection) if identities is None else identities
    theirs = [
        Source._make(row[1:]) for row in rows_where(connection, _SOURCES, messages.c.identity, identities)
    ]
    sources: dict[bytes, Source] = {}
    for column in (messages.c.address, messages.c.list_id):
        names = {getattr(source, column.name) for source in theirs} - {""}
        sources.update(
            (row[0], Source._make(row[1:])) for row in rows_where(connection, _SOURCES, column, names)
        )
    known = ledger.labels_by_message(connection, sources)
    return [(label, sources[identity]) for identity in known for label in own_labels(known[identity])], theirs


def add_sent(database: Database, user: str, written: Mapping[int, float]) -> None:
    """Keep digests of a user's own mail, each with its time."""
    with database.writing() as connection:
        new = not_erased(connection, written)
        insert_rows(connection, sent, [(digest, user, written[digest]) for digest in new], replace=True)
        if new:
            _note_change(connection)


def publish_rules(connection: sa.Connection, learnt: LearntRules, only_user_before: str | None) -> None:
    """Store the learnt rules, and pack all of it anew for the readers unless nothing has changed."""
    existing = read_rules(connection, ~rules.c.typed, senders=learnt.senders)
    wanted = {(rule.user, rule.sender) for rule in learnt.rules}
    obsolete = [each.id for each in existing if (each.rule.user, each.rule.sender) not in wanted]
    delete_where(connection, rules.c.id, obsolete)
    changed = _store(connection, learnt.rules, existing) or obsolete

    rules_at, revision = connection.execute(sa.select(state.c.rules_at, state.c.revision)).one()
    packed_at = connection.scalar(sa.select(rulebooks.c.revision)) or 0
    everyone = ledger.users(connection)
    only_user = everyone.pop() if len(everyone) == 1 else ADMIN
    if not changed and packed_at >= rules_at and only_user == only_user_before:
        return
    last_kept = sa.select(sent.c.written).order_by(sent.c.written.desc()).offset(MAX_SENT).limit(1)
    connection.execute(sent.delete().where(sent.c.written < last_kept.scalar_subquery()))
    blob = pack_rulebook(
        rules=(each.rule for each in read_rules(connection, ~rules.c.removed)),
        sent=connection.scalars(sa.select(sent.c.digest)).all(),
        only_user=only_user,
    )
    connection.execute(rulebooks.delete())
    connection.execute(rulebooks.insert().values(token=os.urandom(8).hex(), revision=revision, rulebook=blob))


def _store(connection: sa.Connection, wanted: Iterable[Rule], existing: Iterable[StoredRule]) -> int:
    before = {(each.rule.user, each.rule.sender): each for each in existing}
    last_id, now, rows = connection.scalar(sa.select(state.c.last_rule)) or 0, time.time(), []
    for key, rule in {(rule.user, rule.sender): rule for rule in wanted}.items():
        old = before.get(key)
        alike = old if old and old.rule.action == rule.action else None
        if alike and (alike.rule == rule or (alike.removed and rule.label <= alike.rule.label)):
            continue
        if old is None:
            last_id += 1
        made = alike.made if alike and not alike.removed else now
        rows.append((old.id if old else last_id, *key, rule.typed, made, False, msgspec.msgpack.encode(rule)))
    if rows:
        insert_rows(connection, rules, rows, replace=True)
        connection.execute(state.update().values(last_rule=last_id))
    return len(rows)


def _note_change(connection: sa.Connection) -> None:
    connection.execute(state.update().values(rules_at=ledger.next_revision(connection)))
