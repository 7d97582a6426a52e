"""`retrain --watch` for many users of one Dovecot with its default limits, while some of them move mail."""

import os
import subprocess
import time
from contextlib import suppress
from itertools import islice
from pathlib import Path
from statistics import median

from benchmarks.measure import family, megabytes
from benchmarks.retrain import fill_many, master_login
from benchmarks.workload import corpus
from milter.config import ModelSettings
from milter.imap.follower import VISIT_PAUSE
from milter.store import ledger
from milter.store.database import Database
from milter.store.models import StoredModel
from tests.harness.dovecot import Dovecot

MOVERS = 20
MOVE_EVERY_SECONDS = VISIT_PAUSE[1] / MOVERS  # so that the moves fall all over one round of visits
QUIET_SECONDS = 2 * VISIT_PAUSE[1]  # after which visits are as rare as they get
GIVE_UP_SECONDS = 400


class Peaks:
    """The most memory, and the most connections to the server, that a command has had at any look."""

    def __init__(self, pid, port):
        self.megabytes = self.connections = 0
        self._pid, self._port = pid, port

    def look(self):
        with suppress(OSError, TypeError):  # a child or a connection has just ended
            self.megabytes = max(self.megabytes, sum(megabytes(pid, "Pss") for pid in family(self._pid)))
        rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
        established = [row for row in rows if row[2].endswith(f":{self._port:04X}") and row[3] == "01"]
        self.connections = max(self.connections, len(established))

    def look_for(self, seconds):
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            self.look()
            time.sleep(0.2)


def cpu_seconds(pid):
    user, system = Path(f"/proc/{pid}/stat").read_text().split()[13:15]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def junk_a_new_message(dovecot, user, raw):
    """As that person's mail program, which must be able to log in."""
    with dovecot.login(user) as client:
        client.append("INBOX", raw)
        client.select_folder("INBOX")
        client.move(client.search("UNSEEN"), "Junk")


def seconds_to_learn_moves(dovecot, movers, spam, peaks):
    """From each move until the watch has reported it and a reader has the model that follows."""
    stored = StoredModel(Database(str(dovecot.folder / "watch.db")), ModelSettings())
    report = dovecot.folder / "report"
    started, moved, reported, seconds = time.monotonic(), {}, {}, {}
    while len(seconds) < len(movers):
        now = time.monotonic()
        assert now < started + GIVE_UP_SECONDS, f"{len(moved) - len(seconds)} moves were not learnt"
        if len(moved) < len(movers) and now >= started + len(moved) * MOVE_EVERY_SECONDS:
            mover = movers[len(moved)]
            junk_a_new_message(
                dovecot, mover, b"Message-ID: <new.%s>\n%s" % (mover.encode(), spam[len(moved)])
            )
            moved[mover] = now
        stored.refresh()
        for user in moved.keys() - seconds.keys():
            if user not in reported and f"{user} at 127.0.0.1: learnt spam 1" in report.read_text():
                reported[user] = newest_revision(dovecot)
            if user in reported and stored.head.revision >= reported[user]:
                seconds[user] = time.monotonic() - moved[user]
        peaks.look_for(0.2)
    return list(seconds.values())


def newest_revision(dovecot):
    with Database(str(dovecot.folder / "watch.db")).reading() as connection:
        return ledger.revision(connection)


def watch(work):
    mail = corpus(work.indexes, 2 * work.messages + 10 * MOVERS)
    with Dovecot() as dovecot:
        users = fill_many(dovecot, mail, work.messages)
        command = [*master_login(dovecot, users, "watch.db"), "--watch"]
        errors = dovecot.folder / "errors"
        with (
            (dovecot.folder / "report").open("w") as report,
            errors.open("w") as stderr,
            subprocess.Popen(command, stdout=report, stderr=stderr) as process,
        ):
            try:
                peaks, started = Peaks(process.pid, dovecot.port), time.monotonic()
                while "Watching" not in errors.read_text():
                    assert process.poll() is None, errors.read_text()
                    peaks.look_for(0.2)
                yield f"{len(users):,} users: the first retrain took {time.monotonic() - started:.0f} s"
                peaks.look_for(QUIET_SECONDS)
                movers = users[:: max(len(users) // MOVERS, 1)][:MOVERS]
                spam = list(islice((raw for label, raw in mail if label == "spam"), len(movers)))
                before, started = cpu_seconds(process.pid), time.monotonic()
                seconds = seconds_to_learn_moves(dovecot, movers, spam, peaks)
                share = (cpu_seconds(process.pid) - before) / (time.monotonic() - started)
            finally:
                process.terminate()
        yield f"from a move to the new model: median {median(seconds):.0f} s, at most {max(seconds):.0f} s"
        yield f"at most {peaks.connections} connections and {peaks.megabytes:.0f} MB; {share:.0%} of a core"
        yield f"{errors.read_text().count('trying again')} failures"
