import json

import pytest

from milter.store.history import changes
from milter.store.history.schema import HistoryDatabase
from tests.history import ANN, BOB, entry, message
from tests.mail import demo_mail


@pytest.fixture
def run(nbmilter, tmp_path):
    (config := tmp_path / "config.toml").write_text("[history]")
    return lambda *args, **options: nbmilter("--config", config, *args, **options)


@pytest.fixture
def keep(tmp_path):
    return lambda *entries: changes.add(HistoryDatabase(str(tmp_path / "nbmilter.db")), entries)


def test_without_the_table_the_error_says_what_to_add(nbmilter):
    result = nbmilter("history")
    assert (result.exit_code, "add a [history] table" in result.stderr) == (1, True)


def test_the_table_is_the_newest_and_steers_no_terminal(run, keep):
    keep(*[entry()] * 60, entry(message("=?utf-8?q?a=1B[2Jb?=")))
    result = run("history")
    assert result.stdout.splitlines()[1].startswith("61 ")
    assert "\x1b" not in result.stdout
    assert "newest 50" in result.stderr
    assert len(run("history", "--json").stdout.splitlines()) == 61


@pytest.mark.parametrize(("since", "ids"), [("1h", [2]), ("3D", [2, 1]), ("2001-01-31", [2, 1])])
def test_since_takes_an_age_or_a_date(run, keep, since, ids):
    keep(entry(days_ago=2), entry())
    lines = run("history", "--json", "--since", since).stdout.splitlines()
    assert [json.loads(line)["id"] for line in lines] == ids


@pytest.mark.parametrize("since", ["", "tuesday", "2027-02-30", "0001-01-01", "9" * 5000 + "d"], ids=range(5))
def test_a_malformed_date_is_named(run, since):
    result = run("history", "--since", since)
    assert (result.exit_code, "is not a date like" in result.stderr) == (1, True)


def test_a_correction_by_id_changes_the_verdict_and_is_the_copy_in_the_mailbox(run, trained_db):
    raw = demo_mail("unseen-spam")[0]
    delivered = run("filter", "--user", ANN, input=raw).stdout_bytes
    assert json.loads(run("learn", "ham", "--id", 1, "--json").stdout)["learnt"] == 1
    assert json.loads(run("learn", "ham", "-", "--json", input=delivered).stdout)["unchanged"] == 1
    explained = json.loads(run("explain", "--id", 1, "--json").stdout)
    assert (explained["then"]["verdict"], explained["verdict"]) == ("spam", "ham")
    text = run("explain", "--id", 1).stdout
    assert "): spam, score" in text
    assert "Now: ham" in text


@pytest.mark.parametrize("command", [("explain",), ("learn", "spam")])
def test_an_unknown_or_expired_id_is_named_and_changes_nothing(run, keep, command):
    keep(entry(), entry(days_ago=31))
    for number in (2, 3, -1, 10**30):
        result = run(*command, "--id", 1, "--id", number)
        assert (result.exit_code, f"no message {number} in the history" in result.stderr) == (1, True)
    assert run(*command).exit_code == run(*command, "-", "--id", 1).exit_code == 2
    assert json.loads(run("status", "--json").stdout)["users"] == {}


def test_erasing_reaches_the_history_even_once_it_is_off(run, nbmilter, keep):
    keep(entry(message("Ann's")), entry(message("Bob's"), users=(BOB,)), entry(message("Kept"), users=(BOB,)))
    assert nbmilter("forget", "--user", ANN).exit_code == 0
    assert "Erased 1 from the history" in nbmilter("forget", "--erase", "-", input=message("Bob's")).stderr
    assert [json.loads(line)["subject"] for line in run("history", "--json").stdout.splitlines()] == ["Kept"]


def totals(figures):
    return [figures[name] for name in ("scored", "flagged", "rescued", "missed")]


def test_the_report_counts_the_corrections_that_stand_by_period_and_user(run, keep):
    good, bad, both = (message(subject) for subject in ("Good", "Bad", "Both"))
    keep(entry(good, "spam", days_ago=3), entry(bad, users=(ANN, BOB)), entry(both, "spam"))
    keep(entry(both, users=(BOB,)), entry(message("Nobody minds")))
    run("learn", "ham", "--id", 1)
    run("learn", "spam", "-", "--user", BOB, input=bad)
    run("learn", "spam", "-", "--user", ANN, input=both)  # she agrees, and says nothing of Bob's copy
    keep(entry(good, "spam", users=()))  # it came after the correction

    report = json.loads(run("report", "--json", "--by", "day").stdout)
    assert totals(report) == [6, 3, 1, 1]
    assert (report["catch_rate"], report["ham_loss"], report["trial"]) == (2 / 3, 1 / 3, None)
    assert [totals(day) for day in report["periods"].values() if day["scored"]] == [
        [1, 1, 1, 0],
        [5, 2, 0, 1],
    ]
    assert (totals(report["users"][ANN]), totals(report["users"][BOB])) == ([4, 2, 1, 0], [2, 0, 0, 1])
    assert totals(json.loads(run("report", "--json", "--user", BOB).stdout)) == [2, 0, 0, 1]
    assert totals(json.loads(run("report", "--json", "--since", "1d").stdout)) == [5, 2, 0, 1]
    assert "Total 6 3 1 1 66.7% 33.3%" in " ".join(run("report", "--by", "month").stdout.split())
    assert run("report", "--by", "day").stdout.splitlines()[1].split()[1:5] == ["1", "1", "1", "0"]
    run("undo", 1)
    assert totals(json.loads(run("report", "--json").stdout)) == [6, 3, 0, 1]


def test_the_report_sets_the_other_filter_beside_ours(run, keep):
    keep(entry(message("We caught"), "spam", other_flag=False), entry(message("They lost"), other_flag=True))
    keep(entry(message("Agreed"), other_flag=False), entry(message("Not in the trial")))
    run("learn", "spam", "--id", 1)
    run("learn", "ham", "--id", 2)
    trial = json.loads(run("report", "--json").stdout)["trial"]
    assert (totals(trial["nbmilter"]), totals(trial["other"])) == ([3, 1, 0, 0], [3, 1, 1, 1])
    assert trial["disagreements"] == len(trial["newest_disagreements"]) == 2
    assert "They lost" in run("report").stdout


@pytest.mark.parametrize("since", ["2001-01-01", "9000-01-01"])
def test_an_empty_report_is_zeros(run, since):
    assert totals(json.loads(run("report", "--json", "--since", since).stdout)) == [0, 0, 0, 0]


def test_the_report_has_a_renamed_user_under_one_name(run, keep, tmp_path):
    keep(entry(message("Before"), "spam"))
    run("learn", "ham", "--id", 1, "--user", ANN)
    (tmp_path / "config.toml").write_text('local_domains = ["example.org"]\n[history]')
    keep(entry(message("After"), users=("ann",)))
    users = json.loads(run("report", "--json").stdout)["users"]
    assert {name: totals(figures) for name, figures in users.items()} == {"ann": [2, 1, 1, 0]}
    assert totals(json.loads(run("report", "--json", "--user", ANN).stdout)) == [2, 1, 1, 0]
