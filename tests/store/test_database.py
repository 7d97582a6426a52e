import os
import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from milter.errors import NbmilterError
from milter.store.database import Database
from milter.store.ledger import next_revision, revision
from milter.store.schema import FORMAT, state
from tests.harness.programs import free_port
from tests.site import Site


def read_revision(location):
    with closing(Database(str(location))) as database, database.reading() as connection:
        return revision(connection)


def test_a_missing_database_is_created_for_its_owner_only(tmp_path):
    database = Database(str(tmp_path / "new folder" / "é?#%20.db"))
    with database.writing():
        assert [stat.S_IMODE(file.stat().st_mode) for file in database.files()] == [0o600] * 3


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_root_leaves_the_files_to_the_folders_owner(tmp_path):
    os.chown(tmp_path, 12345, 12345)
    database = Database(str(tmp_path / "site.db"))
    with database.writing():
        assert [file.stat().st_uid for file in database.files()] == [12345] * 3


def test_writers_that_race_to_create_it_take_turns(location):
    def write(_):
        with closing(Database(location)) as database, database.writing() as connection:
            return next_revision(connection)

    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(write, range(8))) == list(range(1, 9))


def test_a_reader_sees_one_state_and_holds_up_no_writer(database):
    with database.reading() as reader:
        before = revision(reader)
        with database.writing() as writer:
            next_revision(writer)
        assert revision(reader) == before


def test_a_failed_transaction_leaves_nothing(database, location):
    with pytest.raises(KeyError), database.writing() as connection:
        next_revision(connection)
        raise KeyError
    assert read_revision(location) == 0


def test_a_newer_format_is_refused(database, location):
    with database.writing() as connection:
        connection.execute(state.update().values(format=FORMAT + 1))
    with pytest.raises(NbmilterError, match=f"format {FORMAT + 1}.*upgrade"):
        read_revision(location)


def test_other_files_are_left_alone(tmp_path):
    with closing(sqlite3.connect(tmp_path / "other.db")) as other:
        other.execute("CREATE TABLE words (word)")
    (tmp_path / "notes").write_text("notes " * 100)
    for name, reason in (("other.db", "another program"), ("notes", "not a database")):
        before = (tmp_path / name).read_bytes()
        with pytest.raises(NbmilterError, match=reason):
            read_revision(tmp_path / name)
        assert (tmp_path / name).read_bytes() == before


def test_an_unreachable_server_is_named_without_its_password():
    with pytest.raises(NbmilterError, match=r"127\.0\.0\.1") as caught:
        read_revision(f"postgresql://ann:hunter2@127.0.0.1:{free_port()}/mail?password=hunter2")
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("url", ["sqlite://data/site.db", "sqlite+x:///site.db", "sqlite:///db?timeout=x"])
def test_a_malformed_sqlite_url_is_named(url):
    with pytest.raises(NbmilterError, match="malformed"):
        Database(url)


def test_waiting_for_a_frozen_trainer_ends_and_names_it(postgresql):
    url = postgresql.new_database()
    with closing(Database(url)) as frozen, closing(Database(url, lock_seconds=0)) as other:
        with frozen.writing() as holding:
            pid = holding.exec_driver_sql("SELECT pg_backend_pid()").scalar()
            with (
                pytest.raises(
                    NbmilterError, match=rf"timed out.*127\.0\.0\.1.*pg_terminate_backend\({pid}\)"
                ),
                other.writing(),
            ):
                pass
            assert read_revision(url) == 0
        with other.writing() as connection:
            assert next_revision(connection) == 1


def test_a_postgresql_database_that_knows_no_encoding_works(postgresql):
    site = Site(postgresql.new_database("ENCODING 'SQL_ASCII' TEMPLATE template0")).train(12, "--user", "zoë")
    assert (site.counts(), list(site.status()["users"])) == ((12, 12), ["zoë"])
