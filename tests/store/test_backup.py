import os
import random

from milter.config import ModelSettings
from milter.store.models import StoredModel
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


def test_a_damaged_backup_is_refused_before_anything_is_overwritten(nbmilter, trained_db, tmp_path):
    file, rng = tmp_path / "backup.gz", random.Random(1)
    nbmilter("backup", file)
    good, before = file.read_bytes(), trained_db.read_bytes()
    places = [rng.randrange(10, len(good)) for _ in range(15)] + [len(good) - 1]
    flipped = [good[:at] + bytes([good[at] ^ 0xFF]) + good[at + 1 :] for at in places]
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
