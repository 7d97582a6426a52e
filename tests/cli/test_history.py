import json

import pytest

from milter.store.history import changes
from milter.store.history.schema import HistoryDatabase
from tests.history import entry, message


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
