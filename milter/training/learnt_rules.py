"""Working out the learnt rules from the ledger, for a trainer to publish."""

from collections.abc import Collection, Iterator
from functools import cache

import numpy as np
import sqlalchemy as sa

from milter.labels.label import ADMIN, Label, Strength
from milter.labels.rules import COPY, Naming, Rule, learnt_rules, sender_keys, wants_copy_rule
from milter.labels.standing import own_labels, shared_label
from milter.message.extract import Extract
from milter.message.features import features
from milter.store import ledger
from milter.store.rules import LearntRules, labels_on_senders, possibly_corrected
from milter.training.stored_mail import unpacked

MIN_DISTINCT_HASHES = 16  # in the fingerprint of a text of about ten words


def relearn_rules(
    connection: sa.Connection, naming: Naming, changed: Collection[bytes] | None = None
) -> LearntRules:
    """Those that can depend on the changed messages; or all."""
    labelled, sources = labels_on_senders(connection, changed)
    corrected = possibly_corrected(connection) if changed is None else changed
    rules = [*learnt_rules(labelled, cache(naming)), *_copy_rules(connection, corrected)]
    # Only these senders' mail is all among `labelled`: a list's other authors may write elsewhere too.
    senders = {key for source in sources for key in sender_keys(source.address, source.list_id)}
    senders |= {COPY + identity.hex() for identity in corrected}
    return LearntRules(
        [rule for rule in rules if rule.sender in senders], None if changed is None else senders
    )


def _copy_rules(connection: sa.Connection, identities: Collection[bytes]) -> Iterator[Rule]:
    known = ledger.labels_by_message(connection, identities)
    own = {identity: list(filter(wants_copy_rule, own_labels(labels))) for identity, labels in known.items()}
    wanted = [identity for identity in own if own[identity]]
    for identity, (extract, fingerprint) in zip(wanted, _fingerprinted(connection, wanted), strict=True):
        for label in own[identity]:
            yield _copy_rule(label, shared_label(known[identity]), extract, fingerprint)


def _fingerprinted(
    connection: sa.Connection, identities: list[bytes]
) -> Iterator[tuple[Extract, np.ndarray]]:
    for extracts in map(unpacked, ledger.extracts(connection, identities)):
        yield from zip(extracts, features(extracts).fingerprints, strict=True)


def _copy_rule(label: Label, shared: Label | None, extract: Extract, fingerprint: np.ndarray) -> Rule:
    origin = extract.origin
    return Rule(
        user=label.user,
        sender=COPY + label.identity.hex(),
        action="block" if label.spam else "allow",
        typed=False,
        routes=() if label.spam else (origin.route,),
        authenticated=origin.authenticated,
        fingerprint=fingerprint.tobytes(),
        exact=label.strength < Strength.ACT,
        shared=label.user == ADMIN or (shared is not None and shared.spam == label.spam),
        label=label.id,
        written_by=tuple(sender_keys(origin.address, origin.list_id)),
        brief=len(set(fingerprint.tolist())) < MIN_DISTINCT_HASHES,
        failed_dmarc=origin.dmarc == "fail",
    )
