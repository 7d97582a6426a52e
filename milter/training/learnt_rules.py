"""Working out the learnt rules from the ledger, for a trainer to publish."""

from collections.abc import Collection, Iterator

import sqlalchemy as sa

from milter.labels.label import ADMIN, Strength
from milter.labels.rules import COPY, Rule, learnt_rules, sender_keys, wants_copy_rule
from milter.labels.standing import own_labels, shared_label
from milter.message.features import features
from milter.store import ledger
from milter.store.rules import LearntRules, labels_on_senders, possibly_corrected
from milter.training.stored_mail import unpacked


def relearn_rules(connection: sa.Connection, changed: Collection[bytes] | None = None) -> LearntRules:
    """Those that can depend on the changed messages; or all."""
    labelled, sources = labels_on_senders(connection, changed)
    corrected = possibly_corrected(connection) if changed is None else changed
    rules = [*learnt_rules(labelled), *_copy_rules(connection, corrected)]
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
    in_order = iter(wanted)
    for extracts in map(unpacked, ledger.extracts(connection, wanted)):
        for extract, fingerprint, identity in zip(
            extracts, features(extracts).fingerprints, in_order, strict=False
        ):
            shared = shared_label(known[identity])
            for label in own[identity]:
                yield Rule(
                    user=label.user,
                    sender=COPY + identity.hex(),
                    action="block" if label.spam else "allow",
                    typed=False,
                    routes=(extract.origin.route,),
                    authenticated=extract.origin.authenticated,
                    fingerprint=fingerprint.tobytes(),
                    exact=label.strength < Strength.ACT,
                    shared=label.user == ADMIN or (shared is not None and shared.spam == label.spam),
                    label=label.id,
                )
