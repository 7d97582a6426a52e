"""Databases and backups that were written earlier open whole. `formats/make.py` made them."""

import gzip
import json
import os
import subprocess
import sys
from contextlib import closing
from itertools import count
from multiprocessing import get_context

import pytest
import sqlalchemy as sa

from milter.labels.correspondents import digest
from milter.message.extract import EXTRACT_VERSION, read
from milter.store import ledger
from milter.store.database import Database
from milter.store.schema import FORMAT, messages, metadata
from milter.training.stored_mail import stored_extracts
from tests.harness.daemon import Daemon
from tests.harness.dovecot import Dovecot
from tests.harness.milter_client import MilterClient
from tests.harness.programs import free_port, wait_until
from tests.harness.wire import verdict_of
from tests.site import Site
from tests.store.formats import make
from tests.store.formats.make import ANN, BOB, CAROL, DAVE, HAM, SPAM, UNSEEN

KILL_EVERY = 13  # statements; each try takes a process
every_format = pytest.mark.parametrize("format", range(1, FORMAT + 1))


def expected(format):
    return json.loads((make.FOLDER / f"{format}/expected.json").read_text())


def engine_of(location):
    url = (
        location.replace("postgresql:", "postgresql+psycopg:")
        if "://" in location
        else f"sqlite:///{location}"
    )
    return sa.create_engine(url, poolclass=sa.NullPool)


@pytest.fixture
def written(location, tmp_path):
    """Puts the checked-in database of a format at `location`, as it was."""

    def place(format):
        file = tmp_path / "site.db"
        file.write_bytes(gzip.decompress((make.FOLDER / f"{format}/site.db.gz").read_bytes()))
        if location != str(file):
            copy_tables(engine_of(str(file)), engine_of(location))
        return Site(location)

    return place


def copy_tables(source, target):
    tables = sa.MetaData()
    tables.reflect(source)
    for table in tables.tables.values():
        for column in table.c:
            column.type, column.autoincrement = column.type.as_generic(), False
    tables.create_all(target)
    with source.connect() as old, target.begin() as new:
        for table in tables.tables.values():
            if rows := old.execute(table.select()).mappings().all():
                new.execute(table.insert(), rows)


def contents(location):
    """Every row, whatever the format."""
    engine, tables = engine_of(location), sa.MetaData()
    with engine.connect() as connection:
        tables.reflect(connection)
        return {name: set(connection.execute(table.select())) for name, table in tables.tables.items()}


def assert_whole(site, format):
    status, wanted = site.status(), expected(format)
    assert (status["ready"], status["messages"], status["users"]) == (
        True,
        wanted["messages"],
        wanted["users"],
    )
    assert [verdict == "spam" for verdict in site.check(UNSEEN)] == wanted["flagged"]
    assert site.check([make.DISLIKED], "--user", BOB) == ["spam"]
    assert "spam" not in site.check([make.DISLIKED, make.RESCUED, make.MISTAKEN], "--user", ANN)


@every_format
def test_a_database_opens_with_its_labels_and_verdicts(written, format):
    site = written(format)
    assert_whole(site, format)
    assert set(contents(site.location)) == set(metadata.tables)
    [rescue], reading = site.labels("--run", 2), read(make.RESCUED).extract
    assert (rescue["user"], rescue["folder"], rescue["label"], rescue["strength"]) == (
        ANN,
        "INBOX",
        "ham",
        "act",
    )
    assert (rescue["from"], rescue["subject"]) == (reading.origin.address, reading.subject.decode())


@every_format
def test_a_backup_is_restored_with_its_labels_and_verdicts(location, format):
    site = Site(location).train(12)
    site.run("restore", make.FOLDER / f"{format}/backup.gz")
    assert_whole(site, format)


def test_stored_counts_and_extracts_mean_what_they_did(written):
    """If this fails, raise FEATURE_VERSION or FORMAT before the files are made again."""
    site = written(FORMAT)
    for _ in ("as stored", "rebuilt"):
        assert site.check(UNSEEN, field="score") == pytest.approx(expected(FORMAT)["scores"], abs=0.01)
        site.run("rebuild")


@every_format
def test_mail_that_was_learnt_is_recognised(written, format):
    site = written(format)
    assert json.loads(site.learn("spam", SPAM[32:], "--json").stdout)["unchanged"] == len(SPAM[32:])
    assert site.status()["messages"] == expected(format)["messages"]


def test_old_runs_can_be_undone_and_what_was_undone_stays_so(written):
    site = written(1)
    spam, ham = expected(1)["messages"].values()
    assert site.run("undo").stdout.splitlines()[-1].endswith("undone")
    assert "Took back run 6: 30 labels" in site.run("undo", "last").stderr
    assert DAVE not in site.status()["users"]
    site.run("undo", 3)
    assert site.counts() == (spam - len(SPAM[32:]), ham)
    site.run("undo", 2)  # the rescue, so it is spam again
    assert site.counts() == (spam - len(SPAM[32:]) + 1, ham)


def test_mail_that_was_only_left_where_we_passed_it_becomes_the_weakest_label(written):
    site, (by_header, by_sort) = written(1), (read(raw).identity for raw in HAM[:2])
    with engine_of(site.location).begin() as connection:
        for statement, identity in (
            ("UPDATE imap_copies SET tagged = false WHERE identity = :identity", by_header),
            ("INSERT INTO imap_judged VALUES (1, :identity, true, 0, 0, 0)", by_sort),
        ):
            connection.execute(sa.text(statement), {"identity": identity})
    left = {each["subject"] for each in site.labels() if each["strength"] == "left"}
    assert left == {read(raw).extract.subject.decode() for raw in HAM[:2]}


@pytest.fixture(scope="module")
def mailboxes():
    """Dovecot, with the mailboxes as they were last scanned, and the config that reads them."""
    with Dovecot() as dovecot:
        config = make.fill_mailboxes(dovecot)
        make.rescue(dovecot)
        yield dovecot, config


@every_format
@pytest.mark.parametrize("same_server", [True, False])
def test_a_rescan_learns_nothing_twice_and_nothing_erased(written, mailboxes, tmp_path, format, same_server):
    (dovecot, config), location = mailboxes, written(format).location
    if same_server:  # its port is part of a mailbox's key
        with engine_of(location).begin() as connection:
            for user in (ANN, CAROL):
                old, new = (
                    digest("127.0.0.1", port, user) for port in (expected(format)["imap_port"], dovecot.port)
                )
                for table in ("imap_mailboxes", "imap_copies", "imap_histories"):
                    connection.exec_driver_sql(f"UPDATE {table} SET mailbox = {new} WHERE mailbox = {old}")
    (file := tmp_path / "site.toml").write_text(config)
    site = Site(location, "--config", file)
    before = site.labels()
    report = site.run("retrain").stdout
    assert ("already settled" in report) != same_server
    assert site.labels() == before
    assert_whole(site, format)


def test_filter_tags_the_first_message_after_an_upgrade(written):
    location = written(1).location
    command = [sys.executable, "-m", "milter", "--db", location, "filter"]
    assert verdict_of(subprocess.check_output(command, input=UNSEEN[0])) == "spam"


def test_a_daemon_passes_mail_during_an_upgrade_and_then_scores_it(written, scratch):
    location, port = written(1).location, free_port()
    raw = UNSEEN[0].replace(b"\n", b"\r\n")

    def verdict():
        with MilterClient(port) as client:
            filtered = client.filter(raw)
        assert filtered.endswith(raw)
        return verdict_of(filtered)

    with engine_of(location).connect() as holding_it_up:
        holding_it_up.exec_driver_sql("UPDATE nbmilter SET revision = revision")
        with Daemon(scratch, f'[milter]\nlisten = "127.0.0.1:{port}"\n', location):
            assert verdict() == "unscored"
            holding_it_up.rollback()
            wait_until(lambda: verdict() == "spam")


def open_database(location, killed_at=None):
    """In a process of its own, which dies after so many statements."""
    statements = count()

    @sa.event.listens_for(sa.Engine, "after_cursor_execute")
    def die(*_):
        if next(statements) == killed_at:
            os.kill(os.getpid(), 9)

    with Database(location).reading():
        pass


def started(*args):
    process = get_context("fork").Process(target=open_database, args=args)
    process.start()
    return process


def exit_status(process):
    process.join()
    return process.exitcode


def test_processes_that_upgrade_at_once_take_turns(written):
    site = written(1)
    processes = [started(site.location) for _ in range(4)]
    assert list(map(exit_status, processes)) == [0] * 4
    assert_whole(site, 1)


def test_an_upgrade_that_is_killed_changes_nothing(written):
    site = written(1)
    before = contents(site.location)
    for kills, statement in enumerate(count(0, KILL_EVERY)):
        if (
            exit_status(started(site.location, statement)) == 0
            or (now := contents(site.location)).keys() != before.keys()
        ):
            assert kills > 5
            break
        assert now == before
    assert_whole(site, 1)


def test_an_old_extract_is_replaced_once_its_message_is_seen_again(written):
    site = written(1)
    site.learn("spam", SPAM[32:])
    site.run("rebuild")
    with closing(Database(site.location)) as database, database.reading() as connection:
        new = connection.scalars(sa.select(messages.c.identity).where(messages.c.version == EXTRACT_VERSION))
        assert set(new) == {read(raw).identity for raw in SPAM[32:]}
        [extract] = stored_extracts(connection, [read(SPAM[32]).identity])
        assert extract == read(SPAM[32] + b"\n").extract
        assert len(ledger.arrivals(connection)) > len(SPAM)
    # All the new extracts are of spam, which must not make new good mail look like spam.
    assert_whole(site, 1)
    assert "spam" not in site.check(HAM[33:37])
