"""`labels`, `undo`, `forget --erase`, and what `learn` and `status` say."""

import json
import resource
import subprocess
import sys

import pytest

from milter.errors import NbmilterError
from milter.message.extract import read
from milter.training.trainer import Trainer
from tests.mail import as_mbox, demo_mail
from tests.saved_mail import forwarded
from tests.site import Site, mail

ANN, BOB = "ann@example.org", "bob@example.org"


@pytest.fixture
def site(tmp_path):
    """Its database is that of the `nbmilter` fixture."""
    return Site(tmp_path / "nbmilter.db")


def subjects(raws):
    return [read(raw).extract.subject.decode() for raw in raws]


def listed(site, *options):
    return [each["subject"] for each in site.labels(*options)]


def on_disk(tmp_path, raw):
    stored = b"".join(file.read_bytes() for file in tmp_path.glob("nbmilter.db*"))
    return read(raw).extract.pack()[20:60] in stored


def test_labels_are_listed_by_user_and_by_run(site):
    hers, his = mail("spam", 2), mail("ham", 1)
    site.retrain(**{ANN: (hers, []), BOB: ([], his)})
    site.learn("ham", hers[:1], "--user", ANN)
    assert listed(site) == subjects([hers[1], his[0], hers[0]])
    assert listed(site, "--user", "Bob+x@example.org") == subjects(his)
    assert listed(site, "--run", 1, "--user", ANN) == subjects(hers)
    [correction] = site.labels("--run", 2)
    assert correction | {"time": ""} == {
        "time": "",
        "user": ANN,
        "folder": "",
        "label": "ham",
        "strength": "act",
        "state": "shared",
        "doubtful": False,
        "run": 2,
        "from": read(hers[0]).extract.origin.address,
        "subject": subjects(hers)[0],
    }
    assert site.run("labels").stdout.splitlines()[1].split()[1:4] == [ANN, "Junk", "spam"]
    site.run("undo", "last")
    assert [each["state"] for each in site.labels("--run", 2)] == ["undone"]


def test_misplaced_mail_is_listed_as_doubtful_until_it_is_forced(site):
    misplaced = mail("spam", 3, 1000)
    site.retrain(**{ANN: (mail("spam", 300), mail("ham", 300) + misplaced)})
    assert listed(site, "--doubtful") == subjects(misplaced)
    assert site.status()["doubtful"] == 3
    site.learn("ham", misplaced, "--force")
    assert listed(site, "--doubtful") == []


def test_a_subject_cannot_steer_the_terminal(site):
    site.learn("spam", [b"From: a@example.net\nSubject: =?utf-8?q?=1B]0;x=07=0Ay?=\n\nText\n"])
    table = site.run("labels").stdout
    assert ("\x1b" in table, "\x07" in table, len(table.splitlines())) == (False, False, 2)


def test_undo_names_each_runs_users(site):
    site.retrain(**{f"user{n}": (mail("spam", 1, n), []) for n in range(5)})
    site.learn("ham", mail("ham", 1))
    _, first, second = site.run("undo").stdout.splitlines()
    assert first.endswith("user0, user1, user2 and 2 more")
    assert second.endswith("(admin)")


def test_an_undo_is_taken_back_by_its_number_and_last_passes_over_it(location):
    site = Site(location).train(12)
    before = site.scores()
    assert "nbmilter undo 3" in site.run("undo", "last").stderr
    assert "Took back run 1" in site.run("undo", "last").stderr
    assert site.counts() == (0, 0)
    for number in (3, 4):
        assert "Put back" in site.run("undo", number).stderr
    assert site.scores() == before


def test_an_undo_whose_training_fails_says_that_it_took_effect(site, monkeypatch):
    def fail(*_, **__):
        raise NbmilterError("database or disk is full")

    site.train(12)
    monkeypatch.setattr(Trainer, "update", fail)
    said = site.run("undo", "last").stderr
    assert all(words in said for words in ("Took back run 2", "nbmilter rebuild", "disk is full"))


def test_an_undo_with_little_room_does_nothing_or_succeeds(site):
    site.train(60).learn("spam", mail("spam", 60, 100))
    statuses = []
    for limit in (4_096, 40_000, 100_000):  # bytes in a file, the write-ahead log included
        done = subprocess.run(
            [sys.executable, "-m", "milter", "--db", site.location, "undo", "3"],
            preexec_fn=lambda limit=limit: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
            capture_output=True,
        )
        statuses.append(done.returncode)
        assert ("undone" in site.run("undo").stdout) == (done.returncode == 0), done.stderr
        if done.returncode == 0:
            break
    assert (statuses[0], statuses[-1]) == (1, 0)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["undo", "9" * 5000], "Give a number"),
        (["undo", "0"], "no such run to undo: 0"),
        (["undo", "9" * 18], "no such run"),
        (["labels", "--run", "9" * 5000], "--run"),
        (["labels", "--run", "7"], "no run 7"),
        (["labels", "--user", "nobody"], "no labels from nobody"),
        (["forget", "--user", "nobody"], "nothing is stored for nobody"),
        (["forget", "--erase", "--run", "9" * 5000], "--run"),
        (["forget", "--erase", "--run", "7"], "no run 7"),
    ],
)
def test_what_does_not_exist_is_an_error_that_changes_nothing(nbmilter, trained_db, site, arguments, reason):
    before = site.labels()
    result = nbmilter(*arguments)
    assert (result.exit_code > 0, reason in result.stderr, site.labels()) == (True, True, before)


def test_a_ham_budget_too_small_to_compute_with_is_refused(nbmilter, trained_db, tmp_path):
    (config := tmp_path / "config.toml").write_text("model.ham_loss = 1e-320")
    result = nbmilter("--config", config, "status")
    assert (result.exit_code, "ham_loss" in result.stderr) == (1, True)


@pytest.mark.parametrize("by_run", [False, True])
def test_forget_says_that_the_text_stays_and_erase_deletes_it(site, tmp_path, by_run):
    [private] = mail("private", 1)
    before = site.train(30).scores()
    site.learn("spam", [private])
    assert "--erase" in site.run("forget", "-", raws=[private]).stderr
    assert on_disk(tmp_path, private)
    erased = site.run("forget", "--erase", "--json", *(["--run", 3] if by_run else ["-"]), raws=[private])
    assert json.loads(erased.stdout) == {"erased": 1}
    assert not on_disk(tmp_path, private)
    site.retrain(ann=([private], []))
    assert (site.counts(), site.scores()) == ((30, 30), before)


def test_erasing_leaves_no_sender_in_a_rule_and_names_a_damaged_copy(site, tmp_path):
    corrected = [b"From: private@example.com\n" + raw.partition(b"\n")[2] for raw in mail("spam", 1, 500)]
    site.train(60).learn("ham", corrected, "--user", ANN)
    assert "private@example.com" in site.run("rules").stdout
    (tmp_path / "nbmilter.db.damaged").touch()
    assert "nbmilter.db.damaged may still hold" in site.run("forget", "--erase", "-", raws=corrected).stderr
    assert b"private@example.com" not in (tmp_path / "nbmilter.db").read_bytes()


def test_learn_attached_learns_the_reported_messages_and_not_the_report(site):
    reported = mail("spam", 2)
    site.learn("spam", [forwarded(*reported)], "--attached")
    assert listed(site) == subjects(reported)


def test_learn_warns_before_it_relabels_a_large_share(site):
    site.learn("ham", mail("ham", 40))
    assert "relabelled;" not in site.learn("spam", mail("ham", 2) + mail("spam", 8)).stderr
    assert (
        "30 of 40 messages were learnt as ham"
        in site.learn("spam", mail("ham", 30, 2) + mail("other", 10)).stderr
    )


def test_learn_counts_what_it_skipped(nbmilter, site):
    kept, deleted = mail("spam", 2)
    result = nbmilter("learn", "spam", "-", input=as_mbox([kept, b"X-Status: D\n" + deleted]))
    assert (result.exit_code, "1 deleted in an mbox" in result.stderr) == (0, True)
    assert listed(site) == subjects([kept])


def test_status_says_how_little_is_caught_with_few_spam_and_what_would_help(site):
    site.learn("ham", mail("ham", 600))
    site.learn("spam", [raw for number in range(12) for raw in mail(f"offer {number}", 1)])
    headline, problem, *_ = site.run("status").stdout.splitlines()
    assert headline == "Running, but it needs attention."
    assert "It catches only about" in problem
    assert "more spam" in problem


def test_a_report_over_an_existing_file_is_for_its_owner_only(site, tmp_path):
    (report := tmp_path / "report.html").touch(0o644)
    site.train(12).run("evaluate", "--report", report)
    assert report.stat().st_mode & 0o777 == 0o600


def test_learn_says_how_many_labels_are_doubtful(trained_db, nbmilter):
    said = nbmilter("learn", "spam", "-", input=as_mbox(demo_mail("unseen-ham"))).stderr
    doubtful = nbmilter("labels", "--doubtful", "--run", "3").stdout.splitlines()[1:]
    assert f"{len(doubtful)} of them are doubtful" in said


def test_undoing_a_run_twice_says_so(nbmilter, trained_db):
    nbmilter("undo", "1")
    assert "run 1 is undone already" in nbmilter("undo", "1").stderr
