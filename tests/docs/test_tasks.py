"""The manual's commands, run as they are written on a scratch site, do what it says.

Those that install nbmilter or change a mail server are run by `tests/hosts`.
"""

import json
import mailbox
import re
import subprocess
import sys
from http.cookiejar import CookieJar
from pathlib import Path
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

import pytest

from tests.docs.manual import DOCS, commands, section
from tests.mail import demo_mail

ALICE, BOB = "alice@example.org", "bob@example.org"
SUPPLIER, SHOP = "billing@mail.supplier.example", "offers@shop.example"
# The pages' examples, and what stands for each on the scratch site.
STAND_INS = {"1042": "1", "/var/backups/nbmilter.gz": "nbmilter.gz"}


def sent_by(sender, kind):
    return re.sub(
        rb"(?m)^From: [^\r\n]*", f"From: {sender}".encode(), demo_mail(f"unseen-{kind}")[0], count=1
    )


class Admin:
    def __init__(self, nbmilter):
        self._nbmilter = nbmilter

    def run(self, *arguments, input=None):
        result = self._nbmilter("--config", "config.toml", *arguments, input=input)
        assert result.exit_code == 0, (arguments, result.output)
        return result.stdout

    def follow(self, page, heading):
        """Runs a section's commands one at a time, and yields what each prints."""
        for program, *words in commands(section(page, heading)):
            assert program == "nbmilter"
            yield self.run(*(STAND_INS.get(word, word).replace("~/", "./") for word in words))

    def verdict(self, raw, user=ALICE):
        return json.loads(self.run("check", "--json", "--user", user, "-", input=raw))["verdict"]


@pytest.fixture
def admin(nbmilter, trained_db, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("config.toml").write_text("[history]")
    return Admin(nbmilter)


def test_the_demos_run(nbmilter):
    make, activate, console = commands(section("try.md", "On the bundled mail"))
    assert (make, activate) == (["make", "demo"], [".", ".venv/bin/activate"])
    # `make demo` would install into the checkout, so only its last step is taken.
    [recipe] = re.findall(r"(?m)^demo:.*\n\t@\$\(BIN\)/nbmilter (.*)", (DOCS.parent / "Makefile").read_text())
    assert "X-Spam-Flag: YES" in nbmilter(*recipe.split()).stdout
    browser = build_opener(ProxyHandler({}), HTTPCookieProcessor(CookieJar()))
    with subprocess.Popen([sys.executable, "-m", "milter", *console[1:]], stdout=subprocess.PIPE) as demo:
        try:
            assert b"Mail by day" in browser.open(demo.stdout.readline().decode().strip()).read()
        finally:
            demo.terminate()


def test_trying_it_on_a_maildir_gives_a_report_and_a_verdict(admin):
    inbox = mailbox.Maildir("Maildir")
    for folder, kind in ((inbox, "ham"), (inbox.add_folder("Junk"), "spam")):
        for raw in demo_mail(f"train-{kind}"):
            folder.add(raw)
    Path("message.eml").write_bytes(demo_mail("unseen-spam")[0])
    *_, explained = admin.follow("try.md", "On your own mail")
    assert explained.startswith("message.eml: spam")
    assert Path("try.db").exists()
    assert "<svg" in Path("report.html").read_text()


def test_a_trial_is_compared_with_the_other_filter(admin):
    Path("config.toml").write_text("trial = true\n[history]")
    admin.run("filter", "--user", ALICE, input=b"X-Spam-Flag: YES\n" + sent_by(SUPPLIER, "ham"))
    report, disagreements = admin.follow("try.md", "Beside the filter that you have")
    assert "The other filter" in report
    assert SUPPLIER in disagreements


def test_a_misfiled_message_is_found_explained_corrected_and_put_back(admin):
    admin.run("filter", "--user", ALICE, input=(invoice := sent_by(SUPPLIER, "spam")))
    steps = admin.follow("tasks.md", "A message was misfiled")
    assert next(steps).splitlines()[1].startswith("1 ")
    assert "This message is spam" in next(steps)
    next(steps)
    assert admin.verdict(invoice) == "ham"
    runs, _ = steps
    assert "learn ham" in runs.splitlines()[-1]
    assert admin.verdict(invoice) == "spam"


def test_a_sender_is_allowed_for_everyone_and_another_is_blocked_for_one_user(admin):
    invoice, offer = sent_by(SUPPLIER, "spam"), sent_by(SHOP, "ham")
    steps = admin.follow("tasks.md", "Always accept a sender, or never")
    next(steps), next(steps)
    assert [admin.verdict(offer), admin.verdict(offer, BOB)] == ["spam", "ham"]
    rules, _ = steps
    assert SHOP in rules
    assert [admin.verdict(invoice), admin.verdict(offer)] == ["ham", "ham"]


def test_someone_who_leaves_is_erased(admin):
    admin.run("filter", "--user", BOB, input=sent_by(SHOP, "spam"))
    admin.run("learn", "spam", "--user", BOB, "--id", 1)
    admin.run("block", "--user", BOB, SHOP)

    def is_named():
        return [BOB in admin.run(listing) for listing in ("status", "rules", "history")]

    assert is_named() == [True, True, True]
    list(admin.follow("tasks.md", "Someone joins or leaves"))
    assert is_named() == [False, False, False]


def test_a_working_site_says_so(admin):
    Path("nbmilter.db").chmod(0o600)
    admin.run("filter", "--user", ALICE, input=sent_by(SHOP, "spam"))
    doctor, status, report = admin.follow("tasks.md", "Is it working?")
    assert re.search(r"(?m)^ok +database", doctor)
    assert status.startswith("Ready.")
    assert re.search(r"(?m)^Total +1 +1 ", report)


def test_a_backup_restores(admin):
    steps = admin.follow("upgrade.md", "Back up")
    next(steps)
    admin.run("block", SHOP)
    list(steps)
    assert admin.verdict(sent_by(SHOP, "ham")) == "ham"


@pytest.mark.parametrize(
    "command", ["check -", "learn ham -", "labels", "rules", "history", "report", "status", "explain -"]
)
def test_every_json_key_is_documented(admin, command):
    admin.run("filter", input=(raw := sent_by(SHOP, "spam")))
    admin.run("block", SHOP)
    printed, _ = json.JSONDecoder().raw_decode(admin.run(*command.split(), "--json", input=raw))
    page = DOCS / ("evaluation.md" if command == "explain -" else "configuration.md")
    assert printed.keys() <= set(re.findall(r"`(\w+)`", page.read_text()))
