"""The running daemon and its database."""

import sqlite3
from contextlib import closing, contextmanager

import pytest

from tests.harness.daemon import Daemon
from tests.harness.milter_client import MilterClient
from tests.harness.programs import wait_until
from tests.harness.wire import crlf, spam_headers, verdict_of
from tests.mail import demo_mail, demo_mbox

CONFIG = '[milter]\nlisten = "unix:milter.sock"\n'


@pytest.fixture
def tagged(scratch):
    """Sends a message that the demo model has learnt as spam through the daemon."""
    raw = crlf(demo_mail("train-spam")[0])

    def send():
        with MilterClient(scratch / "milter.sock") as client:
            return client.filter(raw)

    return send


def test_training_reaches_the_running_daemon(scratch, tmp_path, nbmilter, tagged):
    with Daemon(scratch, CONFIG, tmp_path / "nbmilter.db"):
        assert verdict_of(tagged()) == "untrained"
        for label in ("spam", "ham"):
            nbmilter("learn", label, demo_mbox(f"train-{label}"))
        expected = spam_headers(nbmilter("filter", input=tagged()).stdout_bytes)
        wait_until(lambda: spam_headers(tagged()) == expected)
        assert verdict_of(tagged()) != "untrained"


@contextmanager
def locked(database):
    with closing(sqlite3.connect(database, timeout=30)) as connection:
        connection.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE")
        yield


@contextmanager
def damaged(database):
    spare, garbage = database.with_name("spare"), database.with_name("garbage")
    spare.hardlink_to(database)
    garbage.write_bytes(b"not a database" * 1000)
    garbage.replace(database)
    yield
    spare.replace(database)


@pytest.mark.parametrize("fault", [locked, damaged])
def test_scoring_goes_on_through_a_fault_and_catches_up_after(fault, scratch, trained_db, nbmilter, tagged):
    with Daemon(scratch, CONFIG, trained_db) as daemon:
        before = tagged()
        with fault(trained_db):
            wait_until(lambda: "scoring with the model in memory" in daemon.log())
            assert tagged() == before
        nbmilter("learn", "ham", "-", input=before)
        wait_until(lambda: tagged() != before and "the database is readable again" in daemon.log())
    assert daemon.log().count("warning: ") == 1


def test_it_starts_on_an_unreadable_database_and_passes_mail(scratch, trained_db, tagged):
    daemon = Daemon(scratch, CONFIG, trained_db)
    with damaged(trained_db):
        daemon.start()
        first = tagged()
    try:
        assert verdict_of(first) == "unscored"
        assert "mail passes as unscored" in daemon.log()
        wait_until(lambda: verdict_of(tagged()) != "unscored")
    finally:
        daemon.stop()


def test_a_missing_model_is_rebuilt_once(scratch, trained_db, tagged):
    with Daemon(scratch, CONFIG + '[model]\nvariant = "bernoulli"', trained_db, workers=2) as daemon:
        wait_until(lambda: verdict_of(tagged()) != "unscored")
    assert daemon.log().count("rebuilding") == 1


def test_a_reload_can_change_the_model_without_a_gap(scratch, trained_db):
    def all_tagged():
        copies = [client.filter(crlf(raw)) for raw in demo_mail("unseen-ham") + demo_mail("unseen-spam")]
        assert "unscored" not in map(verdict_of, copies)
        return copies

    with Daemon(scratch, CONFIG, trained_db) as daemon, MilterClient(scratch / "milter.sock") as client:
        before = all_tagged()
        daemon.reload(CONFIG + "[model]\nalpha = 5")
        wait_until(lambda: all_tagged() != before)


def test_two_daemons_share_postgresql_and_outlast_its_restart(scratch, postgresql, nbmilter):
    url, raw = postgresql.new_database(), crlf(demo_mail("train-spam")[0])
    folders = [scratch / "one", scratch / "two"]

    def verdict(folder):
        with MilterClient(folder / "milter.sock") as client:
            return verdict_of(client.filter(raw))

    for folder in folders:
        folder.mkdir()
    with Daemon(folders[0], CONFIG, url) as one, Daemon(folders[1], CONFIG, url) as two:
        for label in ("spam", "ham"):
            nbmilter("--db", url, "learn", label, demo_mbox(f"train-{label}"))
        wait_until(lambda: set(map(verdict, folders)) == {"spam"})
        postgresql.stop()
        try:
            wait_until(lambda: all("scoring with the model in memory" in each.log() for each in (one, two)))
            assert set(map(verdict, folders)) == {"spam"}
            assert nbmilter("--db", url, "learn", "ham", "-", input=raw).exit_code == 1
        finally:
            postgresql.start()
        nbmilter("--db", url, "learn", "ham", "-", input=raw)
        wait_until(lambda: set(map(verdict, folders)) == {"ham"})
