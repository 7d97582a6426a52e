"""What the history costs the milter, how quick it is when large, and how soon a correction counts.

python -m benchmarks.history INDEX... [--only cost size correction] [--rows 1000000] [--database URL]
"""

import argparse
import json
import random
import subprocess
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import msgspec

from benchmarks.clients import milter_plan, play
from benchmarks.listeners import CLIENTS
from benchmarks.measure import best, cost
from benchmarks.workload import Workload, scratch, teach
from milter.config import HistorySettings, Settings
from milter.message.extract import read
from milter.scoring.verdict import Verdict
from milter.store.history import changes
from milter.store.history.entry import Entry, Record
from milter.store.history.schema import HistoryDatabase
from milter.training.recording import WRITE_SECONDS
from tests.console.client import signed_in
from tests.harness.daemon import Daemon
from tests.harness.milter_client import MilterClient
from tests.harness.programs import free_port, wait_until
from tests.harness.wire import verdict_of

USERS = 200


def start_milter(stack, training, more_config):
    port = free_port()
    daemon = Daemon(stack.enter_context(scratch()), f'{more_config}\n[milter]\nlisten = "127.0.0.1:{port}"')
    teach(lambda label: [*daemon.command, "learn", label], training)
    return port, stack.enter_context(daemon)


def milter_cost(work, _):
    training, mail = work.halves()

    def trial(port, daemon, plan):
        """The CPU time includes that of the last write, which comes after the last reply."""
        sending = cost(partial(play, port, plan, CLIENTS), [daemon.process.pid])
        after = cost(partial(time.sleep, 3 * WRITE_SECONDS), [daemon.process.pid])
        return sending._replace(cpu=sending.cpu + after.cpu)

    with ExitStack() as stack:
        milters = [start_milter(stack, training, more) for more in ("", "[history]")]
        for each in (100, 1):
            trials = [partial(trial, *one, milter_plan(one[0], mail, each) * 3) for one in milters]
            off, on = best(work.rounds, *trials)
            count = 3 * len(mail)
            yield (
                f"{each} a connection: {count / off.wall:,.0f}/s without, {count / on.wall:,.0f}/s with"
                f" ({off.wall / on.wall - 1:+.0%}); {off.cpu / count * 1e6:.0f} and"
                f" {on.cpu / count * 1e6:.0f} µs of CPU each"
            )
        assert "history" not in milters[1][1].log(), "it dropped verdicts"


def fill(database, mail, rows):
    """Real senders and subjects. Texts are cut short, as no list reads them."""
    chance, start = random.Random(0), time.time() - 29 * changes.DAY
    extracts = [read(raw).extract for raw in mail]
    extracts = [msgspec.structs.replace(each, text=each.text[:100], markup=b"") for each in extracts]
    for first in range(0, rows, 20_000):
        batch = []
        for number in range(first, min(rows, first + 20_000)):
            verdict = Verdict("spam", 9.0, 1.0) if chance.random() < 0.3 else Verdict("ham", -3.0, 0.0)
            users = (f"user{chance.randrange(USERS)}@example.org",)
            record = Record(verdict, users, "milter", queue_id=chance.randbytes(5).hex())
            when = start + 29 * changes.DAY * number / rows
            batch.append(Entry(when, chance.randbytes(16), chance.choice(extracts), record))
        changes.add(database, batch)


def page_times(work, options):
    settings = Settings(
        database=options.database or str(work.folder / "site.db"), history=HistorySettings(max_mb=1e6)
    )
    database = HistoryDatabase(settings.database)
    if not database.exists():
        fill(database, work.halves()[1], options.rows)
    client = signed_in(settings)
    searches = ("", "q=the", "q=nothing+has+this", "user=user7@example.org&q=nothing", "show=unscored")
    for page in ("/", "/users", "/history/1000", *(f"/history?{search}" for search in searches)):
        seconds = []
        for _ in range(work.rounds):
            started = time.perf_counter()
            assert client.get(page).status_code == 200
            seconds.append(time.perf_counter() - started)
        yield f"{page}: {min(seconds) * 1000:.0f} ms"


def correction(work, _):
    training, mail = work.halves()
    with ExitStack() as stack:
        port, daemon = start_milter(stack, training, "[history]")
        client = stack.enter_context(MilterClient(port))
        raw = next(raw for raw in mail if verdict_of(client.filter(raw)) == "spam")
        time.sleep(3 * WRITE_SECONDS)
        newest = json.loads(subprocess.check_output([*daemon.command, "history", "--json", "--limit=1"]))
        started = time.perf_counter()
        subprocess.run([*daemon.command, "learn", "ham", f"--id={newest['id']}"], check=True)
        wait_until(lambda: verdict_of(client.filter(raw)) != "spam")
        yield f"the daemon's verdict changes {time.perf_counter() - started:.1f} s after `learn --id` starts"


BENCHMARKS = {"cost": milter_cost, "size": page_times, "correction": correction}


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.history", description=__doc__)
    parser.add_argument("indexes", nargs="+", type=Path, metavar="INDEX", help="a TREC-style index")
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS)
    parser.add_argument("--rounds", type=int, default=3, help="the best of these is shown (3)")
    parser.add_argument("--rows", type=int, default=1_000_000, help="messages kept, for `size`")
    parser.add_argument("--database", help="a scratch path or URL for `size`; filled if it has no history")
    options = parser.parse_args()
    with scratch() as folder:
        work = Workload(options.indexes, 20_000, options.rounds, folder)
        for name in options.only or BENCHMARKS:
            for line in BENCHMARKS[name](work, options):
                print(f"{name:10} {line}", flush=True)


if __name__ == "__main__":
    main()
