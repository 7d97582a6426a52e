"""A first `retrain` from Dovecot, training included, beside just fetching the same mail with IMAPClient."""

import re
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from itertools import islice

from benchmarks.measure import best, cost, family, megabytes, run
from benchmarks.workload import corpus, large_message
from milter.config import ModelSettings
from milter.store.database import Database
from milter.store.models import StoredModel
from tests.harness.dovecot import MASTER, MASTER_PASSWORD, Dovecot
from tests.harness.programs import wait_until

USER, HEAVY_USER = "alice@example.org", "bob@example.org"
MESSAGES_EACH = 20  # where there are many users


def fill(dovecot, user, mail):
    """Straight into the Maildir, marked read, named and dated as Dovecot would."""
    inbox = dovecot.folder / "mail" / user / "Maildir"
    parts = [top / part for top in (inbox, inbox / ".Junk") for part in ("", "cur", "new", "tmp")]
    for folder in (inbox.parent, *parts):
        folder.mkdir()
        shutil.chown(folder, "nobody")
    for number, (label, raw) in enumerate(mail):
        raw = re.sub(rb"\r+\n", b"\n", raw)
        folder = inbox / ".Junk" if label == "spam" else inbox
        served = len(raw) + raw.count(b"\n")
        file = folder / "cur" / f"{number}.bench,S={len(raw)},W={served}:2,S"
        file.write_bytes(raw)
        shutil.chown(file, "nobody")


def fetch_all(dovecot):
    with dovecot.login(USER) as client:
        for folder in ("Junk", "INBOX"):
            client.select_folder(folder, readonly=True)
            uids = client.search()
            for first in range(0, len(uids), 500):
                client.fetch(uids[first : first + 500], ["BODY.PEEK[]"])


def command(dovecot, user, database):
    config = dovecot.folder / f"{database}.toml"
    config.write_text(f'database = "{database}"\n{dovecot.account(user)}')
    return [sys.executable, "-m", "milter", "--config", config, "retrain"]


def peak_megabytes(command):
    """Of a command and its children together. Weighing slows it, so this run is not timed."""
    peak = 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(OSError, TypeError):  # one has just ended
                peak = max(peak, sum(megabytes(pid, "Pss") for pid in family(process.pid)))
            time.sleep(0.05)
    assert process.returncode == 0
    return peak


def seconds_to_learn_a_move(dovecot, database):
    """With `retrain --watch` running: from a move until a reader has the new model. The slowest of five."""
    stored = StoredModel(Database(str(dovecot.folder / database)), ModelSettings())
    watch = [*command(dovecot, USER, database), "--watch"]
    with (
        subprocess.Popen(watch, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process,
        dovecot.login(USER) as client,
    ):
        process.stderr.readline()
        client.select_folder("Junk")
        seconds = []
        for uid in client.search()[-5:]:
            time.sleep(1.3)
            before, started = stored.refresh().counts, time.perf_counter()
            client.move([uid], "Archive")
            wait_until(lambda before=before: stored.refresh().counts != before)
            seconds.append(time.perf_counter() - started)
        process.terminate()
    return max(seconds)


def master_login(dovecot, users, database):
    """The command to retrain from all these users."""
    (dovecot.folder / "staff").write_text("\n".join(users))
    dovecot.password_file.write_text(MASTER_PASSWORD)
    config = dovecot.folder / "staff.toml"
    config.write_text(f'database = "{database}"\n{dovecot.account(MASTER)}users_file = "staff"\n')
    return [sys.executable, "-m", "milter", "--config", config, "retrain"]


def fill_many(dovecot, mail, messages):
    """Returns the users."""
    users = [f"user{number}@example.org" for number in range(max(messages // MESSAGES_EACH, 1))]
    for user in users:
        fill(dovecot, user, islice(mail, MESSAGES_EACH))
    return users


def retrain(work):
    with Dovecot() as dovecot:
        fill(dovecot, USER, corpus(work.indexes, work.messages))
        fetch_all(dovecot)  # Dovecot builds its index
        firsts = (run(command(dovecot, USER, f"{number}.db")) for number in range(work.rounds))
        ours, bare = (
            each.wall for each in best(work.rounds, firsts.__next__, lambda: cost(lambda: fetch_all(dovecot)))
        )
        yield f"first: {ours:.2f} s; only fetching {bare:.2f} s; {ours / bare:.2f}x as long"
        yield f"peak memory: {peak_megabytes(command(dovecot, USER, 'weighed.db')):.0f} MB"
        [again] = best(work.rounds, lambda: run(command(dovecot, USER, "0.db")))
        yield f"with nothing new: {again.wall:.2f} s"
        yield f"from a move to the new model, watching: {seconds_to_learn_a_move(dovecot, '0.db'):.2f} s"

        fill(dovecot, HEAVY_USER, (("ham", large_message(5, number)) for number in range(20)))
        run(command(dovecot, HEAVY_USER, "heavy.db"))
        logouts = re.compile(rf"imap\({HEAVY_USER}\).* out=(\d+) .* body_count=[1-9]")
        sent = int(wait_until(lambda: logouts.search(dovecot.log()))[1])
        yield f"downloaded of 20 messages of 5 MB: {sent / 1e6:.2f} MB"

        users = fill_many(dovecot, corpus(work.indexes, work.messages), work.messages)
        for count in (len(users) // 10 + 1, len(users)):
            first = run(master_login(dovecot, users[:count], f"users{count}.db"))
            yield f"first, of {count:,} users with {MESSAGES_EACH} messages each: {first.cpu:.1f} s of CPU"
