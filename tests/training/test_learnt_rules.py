import random

import pytest

from milter.config import Settings
from milter.labels.label import ADMIN, Label, Strength
from milter.message.extract import read
from milter.store.database import Database
from milter.store.ledger import Run
from milter.store.message import StoredMessage
from milter.store.rules import list_rules
from milter.store.runs import undo_run
from milter.training import trainer
from milter.training.learnt_rules import relearn_rules
from tests.senders import ANN, BOB, issues


def some_mail(rng):
    for number in range(40):
        [raw] = issues(
            rng.choice(["spam", "ham"]),
            count=1,
            sender=rng.choice(["a@shop.example", "b@shop.example", "n1@shop.example", "n2@shop.example"]),
            start=number,
            dmarc=rng.choice([None, None, None, "pass", "fail"]),
            through=rng.choice([None, "mx.shop.example", "mx.other.example"]),
            more=rng.choice(["", "List-Id: <birds.example>\n"]),
        )
        reading = read(raw, authserv_id=["mx.example.test"])
        yield StoredMessage.of(reading.identity, reading.extract, received=rng.random())


@pytest.mark.parametrize("seed", [1, 2])
def test_rules_learnt_step_by_step_are_those_of_a_rebuild(trained_db, monkeypatch, seed):
    monkeypatch.setattr(trainer, "REBUILD_SHARE", 1000)
    rng, database = random.Random(seed), Database(str(trained_db))
    mail, runs, seen = list(some_mail(rng)), [], set()
    training = trainer.Trainer(database, Settings())
    for _ in range(60):
        if runs and rng.random() < 0.1:
            undo_run(database, runs.pop(rng.randrange(len(runs))))
        else:
            user, spam = (
                rng.choice([ANN, BOB, BOB, BOB, ADMIN]),
                rng.choice([True] * 6 + [False, False, None]),
            )
            strength, verdict = rng.choice([*Strength, *[Strength.ACT] * 5]), rng.choice([not spam, None])
            run = Run(database, "test")
            run.record([(Label(m.identity, user, spam, strength, verdict), m) for m in rng.sample(mail, 2)])
            runs += [run.id] if run.id else []
        training.update()
        stored = {each.rule for each in list_rules(database)}
        with database.reading() as connection:
            assert stored == set(relearn_rules(connection, Settings().user).rules)
        seen |= {(rule.action, bool(rule.fingerprint)) for rule in stored}
    assert len(seen) >= 3  # of the four kinds, or the steps tried too little
