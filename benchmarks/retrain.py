"""Time a first `retrain`, training included, beside just fetching the same mail with IMAPClient.

    python -m benchmarks.retrain INDEX... [--messages 20000]

Run it as root, from the checkout: it starts a Dovecot on loopback.
"""

import argparse
import base64
import os
import random
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.corpus import corpus
from milter.config import ModelSettings
from milter.store.database import Database
from milter.store.models import StoredModel
from tests.integration.dovecot import Dovecot
from tests.programs import wait_until

USER, HEAVY_USER = "alice@example.org", "bob@example.org"
ATTACHMENTS, ATTACHMENT_BYTES = 20, 5_000_000


def with_attachments():
    for number in range(ATTACHMENTS):
        content = base64.encodebytes(random.Random(number).randbytes(ATTACHMENT_BYTES))
        head = b"Subject: scan %d\nContent-Type: multipart/mixed; boundary=b\n\n" % number
        part = b"--b\nContent-Type: application/pdf\nContent-Transfer-Encoding: base64\n\n"
        yield "ham", head + part + content + b"--b\n\nThe scan is above.\n--b--\n"


def fill(dovecot, user, mail):
    """Straight into the Maildir, marked read, named and dated as Dovecot would."""
    dovecot.messages(user), dovecot.messages(user, "Junk")
    for number, (label, raw) in enumerate(mail):
        raw = re.sub(rb"\r+\n", b"\n", raw)
        folder = dovecot.folder / "mail" / user / "Maildir" / (".Junk" if label == "spam" else "")
        served = len(raw) + raw.count(b"\n")
        file = folder / "cur" / f"{number}.bench,S={len(raw)},W={served}:2,S"
        file.write_bytes(raw)
        shutil.chown(file, "nobody")


def fetch_all(dovecot):
    started = time.perf_counter()
    with dovecot.login(USER) as client:
        for folder in ("Junk", "INBOX"):
            client.select_folder(folder, readonly=True)
            uids = client.search()
            for first in range(0, len(uids), 500):
                client.fetch(uids[first : first + 500], ["BODY.PEEK[]"])
    return time.perf_counter() - started


def memory_mb(pid):
    """Of a process and its children together, counting shared pages once."""
    try:
        own = int(re.search(r"Pss: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text())[1]) / 1024
        return own + sum(map(memory_mb, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))
    except (OSError, TypeError):
        return 0


def start(dovecot, user, database, *options, stdout=subprocess.DEVNULL, stderr=None):
    config = dovecot.folder / "nbmilter.toml"
    config.write_text(f'database = "{database}"\n{dovecot.account(user)}')
    command = [sys.executable, "-m", "milter", "--config", config, "retrain", *options]
    return subprocess.Popen(command, stdout=stdout, stderr=stderr)


def retrain(dovecot, user, database, weigh=False):
    """Wall seconds, CPU seconds and peak memory of the whole command. Weighing slows it."""
    started, before, peak = time.perf_counter(), os.times(), 0
    with start(dovecot, user, database, stdout=sys.stderr if weigh else subprocess.DEVNULL) as process:
        while weigh and process.poll() is None:
            peak = max(peak, memory_mb(process.pid))
            time.sleep(0.05)
    assert process.returncode == 0
    return time.perf_counter() - started, sum(os.times()[2:4]) - sum(before[2:4]), peak


def seconds_to_learn_a_move(dovecot, database):
    """With `retrain --watch` running: from a move until a reader has the new model. The slowest of five."""
    stored = StoredModel(Database(str(dovecot.folder / database)), ModelSettings())
    with (
        start(dovecot, USER, database, "--watch", stderr=subprocess.PIPE) as process,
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


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("indexes", nargs="+", type=Path, metavar="INDEX")
    parser.add_argument("--messages", type=int, default=20_000)
    parser.add_argument("--repeats", type=int, default=3, help="the best of these is shown")
    options = parser.parse_args(arguments)
    with Dovecot() as dovecot:
        fill(dovecot, USER, corpus(options.indexes, options.messages))
        fetch_all(dovecot)  # Dovecot builds its index
        peak = retrain(dovecot, USER, "weighed.db", weigh=True)[2]
        repeats = range(options.repeats)
        fetches, firsts = zip(
            *((fetch_all(dovecot), retrain(dovecot, USER, f"{n}.db")) for n in repeats), strict=True
        )
        fetch, (first, cpu, _) = min(fetches), min(firsts)
        again = min(retrain(dovecot, USER, "0.db")[0] for _ in repeats)
        move = seconds_to_learn_a_move(dovecot, "0.db")

        fill(dovecot, HEAVY_USER, with_attachments())
        retrain(dovecot, HEAVY_USER, "heavy.db")
        logouts = re.compile(rf"imap\({HEAVY_USER}\).* out=(\d+) .* body_count=[1-9]")
        sent = int(wait_until(lambda: logouts.search(dovecot.log()))[1])

    print(f"Fetching {options.messages:,} messages with IMAPClient  {fetch:.2f} s")
    print(f"First retrain  {first:.2f} s ({first / fetch:.2f}x), {cpu:.2f} s of CPU, {peak:.0f} MB")
    print(f"Retrain with nothing new  {again:.2f} s")
    print(f"From a move to the new model, watching  {move:.2f} s")
    print(f"Downloaded of {ATTACHMENTS} messages with 5 MB attachments  {sent / 1e6:.2f} MB")


if __name__ == "__main__":
    main()
