"""The everyday commands and the console's pages, on a site and on one ten times its size.

python -m benchmarks.everyday INDEX... [--learnt 100000]
"""

import argparse
from functools import partial
from pathlib import Path

from benchmarks.commands import nbmilter, trained
from benchmarks.history import fill
from benchmarks.measure import cost, run
from benchmarks.workload import Workload, scratch
from milter.config import Sources
from milter.store.history.schema import HistoryDatabase
from tests.console.client import signed_in

KEPT_FOR_EACH_LEARNT = 10
COMMANDS = (
    "status",
    "history",
    "history --subject nothing-has-this",
    "report",
    "explain --id 7",
    "learn ham --id 7",
    "undo last",
    "undo",
    "labels --doubtful",
    "labels",
    "allow @supplier.example",
    "rules",
    "forget --user user7@example.org",
)
PAGES = (
    "/",
    "/history",
    "/history?q=nothing-has-this",
    "/history?user=user9@example.org&q=nothing",
    "/history/1000",
    "/review",
    "/review/runs/2",
    "/rules",
    "/users",
)


def timings(work, learnt):
    """Each command once. Each page straight after a correction, when nothing is remembered, and again."""
    program, *_, database = trained(nbmilter, work, learnt)
    (config := database.with_name("config.toml")).write_text("[history]\nmax_mb = 1e6")
    fill(HistoryDatabase(str(database)), work.halves()[1], learnt * KEPT_FOR_EACH_LEARNT)

    def command(line):
        return run([program, "--config", config, "--db", database, *line.split()]).wall

    for line in COMMANDS:
        yield line, command(line)
    client = signed_in(Sources(config, str(database)).load())

    def show(page):
        assert client.get(page).status_code == 200

    yield "the first page", cost(partial(show, "/")).wall
    for number, page in enumerate(PAGES, 2000):
        command(f"learn spam --id {number}")
        yield f"{page}, after a correction", cost(partial(show, page)).wall
        yield page, cost(partial(show, page)).wall


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.everyday", description=__doc__)
    parser.add_argument("indexes", nargs="+", type=Path, metavar="INDEX", help="a TREC-style index")
    parser.add_argument("--learnt", type=int, default=100_000, help="messages, on the larger site")
    options = parser.parse_args()
    with scratch() as folder:
        work = Workload(options.indexes, 20_000, 1, folder)
        small, large = (dict(timings(work, learnt)) for learnt in (options.learnt // 10, options.learnt))
    for name in small:
        print(f"{name:64}{small[name] * 1000:8,.0f} ms{large[name] * 1000:8,.0f} ms")


if __name__ == "__main__":
    main()
