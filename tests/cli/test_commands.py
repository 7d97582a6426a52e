import json
import os
import pty
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from milter import cli
from tests.mail import as_mbox, demo_mail, demo_mbox
from tests.site import Site, mail

PROGRAM = [sys.executable, "-m", "milter"]


def test_the_demo_tags_its_unseen_mail_correctly(nbmilter):
    output = nbmilter("demo").stdout
    assert output.count("X-Spam-Flag: YES") == len(demo_mail("unseen-spam"))
    assert "All 12 messages arrived, 12 of them tagged correctly." in output


def test_help_imports_neither_numpy_nor_sqlalchemy():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", *PROGRAM[1:], "--help"], capture_output=True, text=True
    )
    assert " click" in result.stderr
    assert "numpy" not in result.stderr
    assert "sqlalchemy" not in result.stderr


@pytest.mark.parametrize("command", cli.MODULES)
def test_every_command_is_listed_and_has_an_example(nbmilter, command):
    assert f"  {command} " in nbmilter("--help").stdout
    assert "Example" in nbmilter(command, "--help").stdout


def test_the_shell_completes_commands(nbmilter, monkeypatch):
    for name, value in {
        "_NBMILTER_COMPLETE": "bash_complete",
        "COMP_WORDS": "nbmilter re",
        "COMP_CWORD": "1",
    }.items():
        monkeypatch.setenv(name, value)
    assert nbmilter().stdout.split() == ["plain,report", "plain,retrain", "plain,rebuild", "plain,restore"]


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["learn", "ham", demo_mbox("unseen-ham"), "nowhere"], "nowhere: No such file"),
        (["learn", "spam", "-"], "it is empty"),
        (["check", "nowhere"], "nowhere: No such file"),
        (["undo", "99"], "no such run"),
        (["restore", "nowhere"], "nowhere: No such file"),
        (["backup", "nowhere/backup"], "no such folder"),
        (["--config", "nowhere", "status"], "cannot read the config nowhere"),
        (["--db", "mysql://localhost/mail", "status"], "SQLite file or PostgreSQL"),
    ],
)
def test_a_mistake_gives_one_line_and_changes_nothing(nbmilter, trained_db, arguments, reason):
    before = Site(trained_db).status()
    result = nbmilter(*arguments)
    assert (result.exit_code, result.stdout, len(result.stderr.splitlines())) == (1, "", 1)
    assert reason in result.stderr
    assert Site(trained_db).status() == before


def test_learning_goes_on_past_a_file_that_is_not_mail(nbmilter, tmp_path):
    (folder := tmp_path / "mail").mkdir()
    (folder / "a.eml").write_bytes(mail("ham", 1)[0].decode().encode("utf-16"))
    (folder / "b.eml").write_bytes(mail("ham", 1)[0])
    result = nbmilter("learn", "HAM", folder, "--json")
    assert (result.exit_code, json.loads(result.stdout)["learnt"]) == (1, 1)
    assert "a.eml: not a mail message" in result.stderr


def test_status_names_what_is_missing(nbmilter):
    nbmilter("learn", "spam", demo_mbox("train-spam"))
    assert "Not ready.\nNothing is flagged until it has 10 more ham" in nbmilter("status").stdout
    assert nbmilter("check", demo_mbox("unseen-spam")).stdout.count("untrained") == 6


def test_a_file_name_cannot_steer_the_terminal(nbmilter, tmp_path):
    (file := tmp_path / os.fsdecode(b"a\x1b]0;x\x07\n\xff")).write_bytes(mail("ham", 1)[0])
    assert nbmilter("check", file).stdout.endswith("a\\x1b]0;x\\x07\\n\\udcff\n")
    assert json.loads(nbmilter("check", "--json", file).stdout)["path"] == str(file)


def test_bulk_work_on_all_cores_keeps_order_and_scores(trained_db):
    raws = mail("ham", 1000)
    command = [*PROGRAM, "--db", trained_db, "check", "--json", "-"]
    lines = [json.loads(line) for line in subprocess.check_output(command, input=as_mbox(raws)).splitlines()]
    assert [line["path"] for line in lines] == [f"-:{number + 1}" for number in range(1000)]
    assert [line["score"] for line in lines[::100]] == Site(trained_db).check(raws[::100], field="score")


def test_colour_and_progress_are_for_terminals_only(trained_db):
    slow = "import time, milter.progress as p\nwith p.progress('Training', 2) as go: time.sleep(0.6); go(1)"
    for command, sign in (
        ([*PROGRAM, "--db", trained_db, "status"], b"\x1b[32m"),
        ([sys.executable, "-c", slow], b"1/2"),
    ):
        ours, theirs = pty.openpty()
        subprocess.run(["stty", "cols", "80", "rows", "24"], stdin=theirs, check=True)
        subprocess.run(command, stdout=theirs, stderr=theirs, check=True)
        assert sign in os.read(ours, 10_000)
        assert sign not in subprocess.check_output(command, stderr=subprocess.STDOUT)
        os.close(ours)
        os.close(theirs)


def test_filter_tags_and_changes_nothing_else(nbmilter, trained_db):
    raw = demo_mail("unseen-spam")[0] + b"\xff\x00\r"
    output = nbmilter("filter", input=b"x-spam-flag: NO\n" + raw).stdout_bytes
    assert output.startswith(b"X-Spam-Status: Yes")
    assert output.endswith(b"X-Spam-Verdict: spam\n" + raw)
    assert b"flag: NO" not in output


@pytest.mark.parametrize("trouble", ["bad config", "damaged", "locked", "no model", "broken install"])
def test_whatever_goes_wrong_filter_passes_the_message_on(
    nbmilter, trained_db, tmp_path, monkeypatch, trouble
):
    raw, config = demo_mail("unseen-spam")[0], tmp_path / "config.toml"
    config.write_text({"bad config": "[", "no model": "model.alpha = 7"}.get(trouble, ""))
    monkeypatch.setattr("milter.cli.filter.LOCK_SECONDS", 0)
    if trouble == "damaged":
        trained_db.write_bytes(b"rubbish" * 100)
    if trouble == "broken install":
        monkeypatch.setitem(sys.modules, "milter.store.database", None)
    with closing(sqlite3.connect(trained_db)) as other:
        if trouble == "locked":
            other.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE")
        result = nbmilter("--config", config, "filter", input=b"X-Spam-Flag: YES\n" + raw)
    assert result.exit_code == 0
    assert result.stdout_bytes.endswith(b"X-Spam-Verdict: unscored\n" + raw)
    assert b"X-Spam-Flag" not in result.stdout_bytes
    assert "passed on unscored" in result.stderr


def test_names_need_not_be_utf_8(tmp_path):
    name = os.fsdecode(b"caf\xe9")
    site = Site(tmp_path / name)
    site.learn("spam", mail("spam", 1), "--user", name)
    assert list(site.status()["users"]) == ["caf\\udce9"]
    site.run("forget", "--user", name)
    assert site.status()["users"] == {}


def test_what_the_terminal_cannot_show_is_escaped(trained_db, tmp_path):
    (file := tmp_path / "信").write_bytes(demo_mail("unseen-ham")[0])
    env = {**os.environ, "PYTHONIOENCODING": "latin-1"}
    assert b"\\u4fe1" in subprocess.check_output([*PROGRAM, "--db", trained_db, "check", file], env=env)


def test_a_tilde_that_names_no_user_is_a_plain_name(nbmilter, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert str(tmp_path / "~site.db") in nbmilter("--db", "~site.db", "status").stdout
