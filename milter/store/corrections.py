"""Counting the corrections in the ledger, for the metrics."""

from collections import Counter

import sqlalchemy as sa

from milter.labels.label import ADMIN, Label
from milter.store.database import Database
from milter.store.schema import labels


def count_corrections(database: Database) -> Counter[str]:
    """How many messages were "rescued" and "missed", leaving out runs that were taken back."""
    kinds = (labels.c.spam, labels.c.strength, labels.c.taken_for_spam)
    query = sa.select(*kinds, sa.func.count(labels.c.identity.distinct()))
    query = query.where(~labels.c.undone, labels.c.taken_for_spam.is_not(None)).group_by(*kinds)
    corrections: Counter[str] = Counter()
    with database.reading() as connection:
        for spam, strength, taken_for_spam, count in connection.execute(query):
            if Label(b"", ADMIN, spam, strength, taken_for_spam).is_correction:
                corrections["missed" if spam else "rescued"] += count
    return corrections
