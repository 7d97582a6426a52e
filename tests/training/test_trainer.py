import random
import subprocess
import sys

import pytest
import sqlalchemy as sa

from milter.config import ModelSettings, Settings
from milter.labels.label import ADMIN, Label, Strength
from milter.message.extract import Extract
from milter.scoring.judge import judge_many
from milter.store import ledger
from milter.store.database import Database
from milter.store.models import StoredModel
from milter.store.schema import messages, models
from milter.training import trainer
from milter.training.teaching import read_messages
from tests.mail import as_mbox
from tests.site import Site, mail


def test_the_order_of_learning_makes_no_difference(location, tmp_path):
    mixed = Site(tmp_path / "mixed.db")
    for start in (20, 0):
        for label in ("ham", "spam"):
            mixed.learn(label, mail(label, 20, start)[::-1])
    assert Site(location).train(40).scores() == mixed.scores()


def test_a_rare_class_that_is_learnt_last_is_mixed_in_too(tmp_path):
    one, other = Site(tmp_path / "one.db"), Site(tmp_path / "other.db")
    for site, order in ((one, 1), (other, -1)):
        for label, count in [("ham", 400), ("spam", 15)][::order]:
            site.learn(label, mail(label, count))
    assert one.scores() == other.scores()


@pytest.mark.parametrize("seed", range(2))
def test_after_any_steps_a_rebuild_equals_learning_the_final_set(location, tmp_path, seed):
    rng, site = random.Random(seed), Site(location).train(60)
    labels = {raw: label for label in ("spam", "ham") for raw in mail(label, 60)}
    for _ in range(12):
        raw, label = rng.choice(mail("spam", 3, 58) + mail("ham", 3, 58)), rng.choice(["spam", "ham", None])
        site.learn(label, [raw]) if label else site.run("forget", "-", raws=[raw])
        labels[raw] = label
        assert site.counts() == tuple(list(labels.values()).count(each) for each in ("spam", "ham"))
    # A wrong label counts for more alone than in bulk, so those that are left are put right.
    for label in ("spam", "ham"):
        for raw in mail(label, 3, 58):
            if labels.get(raw) not in (label, None):
                site.learn(label, [raw])
                labels[raw] = label
    site.run("rebuild")
    fresh = Site(tmp_path / "fresh.db")
    for label in ("spam", "ham"):
        fresh.learn(label, [raw for raw in labels if labels[raw] == label])
    assert site.scores() == fresh.scores()


def test_undo_restores_earlier_labels_and_scores(location):
    site, message = Site(location).train(60), mail("other", 1)
    before = site.scores()
    site.learn("spam", message)
    learnt = site.check(message)
    site.learn("ham", message)
    assert (learnt, site.check(message)) == (["spam"], ["ham"])
    site.run("undo", "last")
    assert (site.counts(), site.check(message)) == ((61, 60), ["spam"])
    site.run("undo", "3")
    assert site.scores() == pytest.approx(before)
    assert site.run("undo").stdout.count("undone") == 2


def test_a_reader_follows_changes_and_snapshots(location, database, monkeypatch):
    monkeypatch.setattr(trainer, "MAX_CHANGES", 2)
    site, reader, positions = Site(location).train(60), StoredModel(database, ModelSettings()), []
    for raw in mail("other", 7):
        site.learn("spam", [raw])
        [verdict] = judge_many(reader.refresh(), [raw + b"\n"], Settings())
        assert [verdict.score] == site.check([raw], field="score")
        positions.append(reader.head.position)
    assert positions == [1, 2, 0, 1, 2, 0, 0]  # the last is a rebuild


def test_a_trainer_that_is_overtaken_starts_again_from_the_winner(location, database, monkeypatch):
    site, publish = Site(location).train(60), StoredModel.publish

    def overtaken(*args, **options):
        monkeypatch.undo()
        site.learn("ham", mail("ham", 1, 500))
        return publish(*args, **options)

    [(message, _)] = read_messages([("", mail("spam", 1, 500)[0])], Settings())
    ledger.Run(database, "test").record([(Label(message.identity, ADMIN, True, Strength.ACT), message)])
    monkeypatch.setattr(StoredModel, "publish", overtaken)
    trainer.Trainer(database, Settings()).update()
    assert site.counts() == (61, 61)


def test_a_trainer_whose_stored_model_has_gone_builds_another(location, database, monkeypatch):
    site, watching = Site(location).train(60), trainer.Trainer(database, Settings())
    watching.update(rebuild=True)
    with database.writing() as connection:  # as a restore does, if the backup's settings were others
        connection.execute(models.delete())
    fetch, tries = StoredModel.fetch, iter(range(10))  # so that a loop fails, and does not hang
    monkeypatch.setattr(StoredModel, "fetch", lambda stored: (next(tries), fetch(stored))[1])
    watching.update()
    assert site.counts() == (60, 60)


def test_only_a_label_that_contradicts_a_verdict_is_a_correction(tmp_path):
    site = Site(tmp_path / "site.db")
    verdicts = (b"ham", b"unsure", b"spam", b"untrained", b"unscored")
    raws = [b"X-Spam-Verdict: %b\n%b" % pair for pair in zip(verdicts, mail("spam", 5), strict=True)]
    site.learn("spam", raws)
    site.run("forget", "-", raws=raws)
    with Database(site.location).reading() as connection:
        corrections = [Label._make(row).is_correction for row in connection.execute(ledger.LABELS)]
    assert corrections == [True] * 2 + [False] * 8


def test_trainers_at_once_lose_nothing(location, tmp_path):
    processes = []
    for number, label in enumerate(("spam", "ham", "spam", "ham")):
        (file := tmp_path / f"{number}.mbox").write_bytes(as_mbox(mail(label, 40, 40 * number)))
        processes.append(
            subprocess.Popen([sys.executable, "-m", "milter", "--db", location, "learn", label, file])
        )
    assert [process.wait() for process in processes] == [0] * 4
    assert Site(location).counts() == (80, 80)


KILLED_AT_STATEMENT = """
import itertools, os, sys, sqlalchemy
from milter.cli import nbmilter
writes, fatal = itertools.count(), int(sys.argv.pop(1))
@sqlalchemy.event.listens_for(sqlalchemy.Engine, "after_cursor_execute")
def die(connection, cursor, statement, *_):
    if statement.startswith(("INSERT", "DELETE", "UPDATE labels")) and next(writes) == fatal:
        os.kill(os.getpid(), 9)
nbmilter()
"""


def test_a_trainer_killed_after_any_write_leaves_a_whole_model_and_the_next_finishes(location):
    site = Site(location).train(15)
    for step in range(20):
        before, batch = site.scores(), mail("spam", 5, 100 + 5 * step)
        command = [
            sys.executable,
            "-c",
            KILLED_AT_STATEMENT,
            str(step),
            "--db",
            location,
            "learn",
            "spam",
            "-",
        ]
        if subprocess.run([*command, "--user", "ann"], input=as_mbox(batch)).returncode == 0:
            break
        assert site.scores() == before
        site.learn("spam", batch, "--user", "ann")
        assert site.counts() == (20 + 5 * step, 15)
    assert 5 < step < 19


def test_other_settings_get_a_model_of_their_own(trained_db, tmp_path):
    (config := tmp_path / "config.toml").write_text('model.variant = "bernoulli"')
    usual, other = Site(trained_db), Site(trained_db, "--config", config)
    before = usual.scores()
    assert "rebuild" in other.status()["problems"][0]
    assert other.scores() != before
    assert usual.scores() == before


def test_a_damaged_model_is_named_and_rebuilt(nbmilter, trained_db):
    before = Site(trained_db).scores()
    with Database(str(trained_db)).writing() as connection:
        connection.execute(models.update().values(counts=b"rubbish"))
    assert "nbmilter rebuild" in nbmilter("status").stderr
    nbmilter("rebuild")
    assert Site(trained_db).scores() == before


@pytest.mark.parametrize(("table", "column", "status"), [(models, "lessons", 0), (messages, "extract", 1)])
def test_damaged_rows_are_rebuilt_or_named(nbmilter, trained_db, table, column, status):
    with Database(str(trained_db)).writing() as connection:
        connection.execute(table.update().values({column: b"rubbish"}))
    result = nbmilter("learn", "spam", "-", input=as_mbox(mail("spam", 1 + 9 * status)))
    assert (result.exit_code, "restore a backup" in result.stderr) == (status, bool(status))


def test_the_ledger_levels_off(tmp_path):
    (config := tmp_path / "config.toml").write_text("ledger.max_messages = 100")
    site, sizes = Site(tmp_path / "site.db", "--config", config), []
    for batch in range(8):
        for label in ("spam", "ham"):
            site.learn(label, mail(f"{label} {batch}", 50))
        sizes.append(site.status()["database_bytes"])
    assert site.counts() == (50, 50)
    assert sizes[-1] < 1.2 * sizes[2]


def test_erasing_a_user_leaves_none_of_their_text(tmp_path):
    site, database = (
        Site(tmp_path / "site.db").train(30, "--user", "bob"),
        Database(str(tmp_path / "site.db")),
    )

    def stored():
        with database.reading() as connection:
            return set(connection.scalars(sa.select(messages.c.extract)))

    bobs, before = stored(), site.scores()
    site.learn("spam", mail("ham", 2) + mail("private", 5), "--user", "Annabel+x@example.org")
    site.learn("ham", mail("private", 1))  # the admin's correction of her mail goes too
    hers = stored() - bobs
    assert len(hers) == 5
    assert all(Extract.unpack(blob).text for blob in hers)
    with database._engine.connect() as idle:  # as a daemon would, this keeps the WAL file in place
        idle.exec_driver_sql("SELECT * FROM runs").all()
        site.run("forget", "--user", "annabel@example.org")
        disk = b"".join(file.read_bytes() for file in database.files())
    assert not [trace for trace in (b"annabel", *(blob[20:60] for blob in hers)) if trace in disk]
    assert (stored(), site.scores()) == (bobs, before)


def test_a_user_is_erased_from_any_database(location):
    site = Site(location).train(12, "--user", "ann")
    site.run("forget", "--user", "ann")
    assert (site.counts(), site.status()["users"]) == ((0, 0), {})
