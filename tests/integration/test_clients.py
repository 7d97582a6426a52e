"""spamc, procmail and maildrop."""

import json
import shlex
import subprocess
import sys

import pytest

from milter.snippets import snippet
from tests.harness.daemon import Daemon
from tests.harness.programs import free_port, need
from tests.harness.wire import FORGED, HAM, SPAM, verdict_of


@pytest.fixture
def port():
    return free_port()


@pytest.fixture
def config(port):
    return f'[limits]\nmessage_mb = 4\n[spamd]\nlisten = "127.0.0.1:{port}"\n'


@pytest.fixture
def spamc(port):
    command = [need("spamc", package="spamc"), "-d", "127.0.0.1", "-p", str(port), "-s", "9000000"]
    return lambda *options, raw=SPAM: subprocess.run([*command, *options], input=raw, capture_output=True)


def test_spamc_gets_what_each_of_its_modes_expects(scratch, config, spamc, nbmilter):
    with Daemon(scratch, config):
        assert spamc("-K").returncode == 0
        assert [spamc("-c", raw=raw).returncode for raw in (HAM, SPAM)] == [0, 1]
        assert spamc("-c", raw=HAM).stdout == b"0.0/5.0\n"
        assert spamc("-y").stdout == b"NBMILTER_SPAM"
        assert b"X-Spam-Verdict: untrained" in spamc("-R", raw=HAM).stdout
        assert b"X-Spam-Flag: YES" in spamc("-r").stdout
        assert spamc("-r", raw=HAM).stdout == b""
        mbox = b"From bob@example.org Mon Jan  5 09:00:00 2026\n" + (FORGED + SPAM).replace(b"\r", b"")
        for raw in (FORGED + SPAM, mbox, HAM + b"\xff\x01 long\r\n" * 400_000):
            expected = nbmilter("filter", input=raw).stdout_bytes
            assert spamc("-x", raw=raw).stdout == expected
            assert spamc("-x", "--headers", raw=raw).stdout == expected


def test_spamc_passes_on_a_message_that_is_too_large(scratch, config, spamc):
    raw = HAM + b"long\r\n" * 1_000_000
    with Daemon(scratch, config) as daemon:
        assert spamc(raw=raw).stdout == raw
        assert spamc("-x", raw=raw).returncode != 0
    assert "spamd: refused: message is over the size limit" in daemon.log()


def test_spamc_teaches_only_when_that_is_allowed(scratch, config, spamc, nbmilter, tmp_path):
    def tell(label):
        return spamc("-L", label, "-u", "alice@example.test").stdout.decode().strip()

    def spam_learnt():
        return json.loads(nbmilter("status", "--json").stdout)["messages"]["spam"]

    with Daemon(scratch, config, tmp_path / "nbmilter.db") as daemon:
        assert spamc("-x", "-L", "spam").returncode != 0
        daemon.reload(config + "learn = true")
        assert (tell("spam"), spam_learnt()) == ("Message successfully un/learned", 1)
        assert tell("spam") == "Message was already un/learned"
        assert (tell("forget"), spam_learnt()) == ("Message successfully un/learned", 0)


@pytest.mark.parametrize(
    ("agent", "name", "inbox"),
    [
        ("procmail", "procmailrc", "DEFAULT=$HOME/Maildir/\n"),
        ("maildrop", "mailfilter", 'DEFAULT="$HOME/Maildir/"\n'),
    ],
    ids=["procmail", "maildrop"],
)
def test_a_delivery_agent_files_spam_in_junk(agent, name, inbox, scratch):
    command = [need(agent, package=agent), *(["-m"] if agent == "procmail" else []), scratch / name]
    for folder in ("new", "cur", "tmp"):
        (scratch / "Maildir/.Junk" / folder).mkdir(parents=True)
        (scratch / "Maildir" / folder).mkdir()
    (scratch / "config").touch()
    ours = shlex.join([sys.executable, "-m", "milter", f"--config={scratch}/config", f"--db={scratch}/db"])
    rules = inbox + snippet(name, {"nbmilter": ours})
    (scratch / name).write_text(rules.replace("$HOME", str(scratch)))
    (scratch / name).chmod(0o600)
    for raw, folder, verdict in [
        (b"X-Spam-Flag: YES\r\n" + HAM, "new", "untrained"),
        (SPAM, ".Junk/new", "spam"),
    ]:
        subprocess.run(command, input=raw.replace(b"\r", b""), check=True)
        [arrived] = (scratch / "Maildir" / folder).iterdir()
        assert verdict_of(arrived.read_bytes()) == verdict
        assert raw.replace(b"\r", b"").partition(b"From:")[2] in arrived.read_bytes()
