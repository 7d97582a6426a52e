import gzip
import os
import random
import zlib
from contextlib import suppress

import pytest

from milter.config import ModelSettings, Settings
from milter.errors import NbmilterError
from milter.store.backup import MAGIC
from milter.store.models import StoredModel
from milter.store.schema import FORMAT
from milter.training import teaching
from tests.site import Site, mail


def test_a_site_moves_to_any_database_with_identical_scores(location, tmp_path):
    old, new, back = (
        Site(tmp_path / "old.db").train(30, "--user", "ann"),
        Site(location),
        Site(tmp_path / "back.db"),
    )
    old.learn("spam", mail("other", 1))  # a change after the snapshot
    new.train(3)
    for source, target in ((old, new), (new, back)):
        source.run("backup", tmp_path / "backup.gz")
        target.run("restore", tmp_path / "backup.gz")
        assert target.scores() == old.scores()
        assert (target.status()["users"], target.status()["problems"]) == (old.status()["users"], [])
    new.run("undo", "last")
    assert new.counts() == (30, 30)
    assert (tmp_path / "backup.gz").stat().st_mode & 0o077 == 0


def test_a_reader_follows_a_restore(location, database, tmp_path):
    site, reader = Site(location).train(30), StoredModel(database, ModelSettings())
    site.run("backup", tmp_path / "backup.gz")
    site.learn("spam", mail("other", 1))
    assert reader.refresh().counts == (31, 30)
    site.run("restore", tmp_path / "backup.gz")
    site.learn("ham", mail("other", 1))
    assert reader.refresh().counts == (30, 31)


def unpacked(data):
    """A changed byte may only point to another copy of the same bytes, and so damage nothing."""
    with suppress(OSError, EOFError, zlib.error):
        return gzip.decompress(data)


def test_a_damaged_backup_is_refused_before_anything_is_overwritten(nbmilter, trained_db, tmp_path):
    file, rng = tmp_path / "backup.gz", random.Random(1)
    nbmilter("backup", file)
    good, before = file.read_bytes(), trained_db.read_bytes()
    places = [rng.randrange(10, len(good)) for _ in range(15)] + [len(good) - 1]
    flipped = [good[:at] + bytes([good[at] ^ 0xFF]) + good[at + 1 :] for at in places]
    flipped = [each for each in flipped if unpacked(each) != unpacked(good)]
    for bad in (b"", b"text", *flipped, *(good[:at] for at in places)):
        file.write_bytes(bad)
        result = nbmilter("restore", file)
        assert (result.exit_code, "damaged" in result.stderr) == (1, True)
        assert trained_db.read_bytes() == before


def test_a_damaged_database_is_set_aside_and_restored(trained_db, tmp_path):
    site = Site(trained_db)
    scores = site.scores()
    site.run("backup", tmp_path / "backup.gz")
    trained_db.write_bytes(b"rubbish" * 1000)
    site.run("restore", tmp_path / "backup.gz")
    assert site.scores() == scores
    assert trained_db.with_suffix(".db.damaged").read_bytes().startswith(b"rubbish")


def test_a_backup_overwrites_only_a_backup(nbmilter, trained_db):
    before = trained_db.read_bytes()
    assert "not a backup" in nbmilter("backup", trained_db).stderr
    assert trained_db.read_bytes() == before


def test_a_backup_replaces_neither_a_link_nor_a_special_file(nbmilter, trained_db, tmp_path, monkeypatch):
    link, pipe = tmp_path / "link", tmp_path / "pipe"
    link.symlink_to("target.gz")
    os.mkfifo(pipe)
    monkeypatch.chdir(tmp_path)
    assert [nbmilter("backup", file).exit_code for file in (link, pipe, "-")] == [0, 1, 2]
    assert (link.is_symlink(), pipe.is_fifo()) == (True, True)
    assert nbmilter("restore", tmp_path / "target.gz").exit_code == 0


def test_a_database_that_was_lost_and_made_anew_does_not_replace_its_backup(nbmilter, trained_db, tmp_path):
    file = tmp_path / "backup.gz"
    nbmilter("backup", file)
    good = file.read_bytes()
    trained_db.unlink()
    for command, reason in (
        ("undo", "there is no database"),
        ("rebuild", "is empty"),
        ("allow ann@example.org", "is empty"),
        ("status", "fewer changes"),
    ):
        result = nbmilter("backup", file)
        assert (result.exit_code, reason in result.stderr, file.read_bytes()) == (1, True, good)
        nbmilter(*command.split())


def test_a_new_site_can_be_backed_up_every_night(nbmilter, tmp_path):
    nbmilter("status")
    assert [nbmilter("backup", tmp_path / "backup.gz").exit_code for _ in range(2)] == [0, 0]


@pytest.mark.parametrize("format", [1, FORMAT])
def test_a_backup_with_only_its_header_is_refused(nbmilter, trained_db, tmp_path, format):
    before = trained_db.read_bytes()
    (file := tmp_path / "backup.gz").write_bytes(gzip.compress(MAGIC + b"%d\n" % format))
    result = nbmilter("restore", file)
    assert (result.exit_code, "holds no database" in result.stderr) == (1, True)
    assert trained_db.read_bytes() == before


@pytest.mark.parametrize("first_batch", ["spam", "other"], ids=["known mail", "new mail"])
def test_a_restore_during_a_run_fails_that_run_and_leaves_no_label_without_one(
    location, database, tmp_path, monkeypatch, first_batch
):
    site = Site(location).train(12)
    site.run("backup", tmp_path / "backup.gz")

    def messages():
        yield from teaching.read_messages([("", raw) for raw in mail(first_batch, 2)], Settings())
        site.run("restore", tmp_path / "backup.gz")
        yield from teaching.read_messages([("", raw) for raw in mail("later", 2)], Settings())

    monkeypatch.setattr(teaching, "MESSAGES_A_TRANSACTION", 2)
    with pytest.raises(NbmilterError, match="restored during this run"):
        teaching.teach(database, Settings(), messages(), spam=True)
    assert (site.counts(), len(site.labels())) == ((12, 12), 24)
