"""`learn` and `check` beside bogofilter, `filter` beside bare imports, and growth with the ledger.

    python -m benchmarks.commands INDEX... [--messages 20000] [--growth]

Every figure is of the whole process and its children, and is the best of several taken in turns.
"""

import argparse
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.corpus import corpus
from tests.programs import need

LABELS = ("spam", "ham")


class Cost(NamedTuple):
    wall: float
    cpu: float


def cost(*commands, stdin=os.devnull):
    def cpu():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    started, before = time.perf_counter(), cpu()
    for command in commands:
        with Path(stdin).open("rb") as source:
            done = subprocess.run(command, stdin=source, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
        assert done.returncode == 0 and b"unscored" not in done.stderr, done.stderr
    return Cost(time.perf_counter() - started, cpu() - before)


def best(rounds, *trials):
    results = zip(*([trial() for trial in trials] for _ in range(rounds)), strict=True)
    return [Cost(min(each.wall for each in costs), min(each.cpu for each in costs)) for costs in results]


def nbmilter(home):
    return [Path(sys.executable).with_name("nbmilter"), "--config", os.devnull, "--db", home / "nbmilter.db"]


def bogofilter(home):
    return [need("bogofilter", "bogofilter"), "-C", "-d", home, "--db-transaction=no"]


def unpack(folder, indexes, count):
    """A file for each message, in a folder for each label."""
    folders = [folder / label for label in LABELS]
    for each in folders:
        each.mkdir(parents=True)
    for number, (label, raw) in enumerate(corpus(indexes, count)):
        (folder / label / str(number)).write_bytes(raw)
    return folders


def afresh(home, *commands):
    shutil.rmtree(home, ignore_errors=True)
    home.mkdir()
    return cost(*commands)


def learn_all(home, folders):
    return afresh(home, *([*nbmilter(home), "learn", each.name, each] for each in folders))


def start_up(home, message):
    """`filter` on one message, and the imports that it cannot do without."""
    imports = [sys.executable, "-c", "import numpy, sqlalchemy"]
    return best(15, lambda: cost([*nbmilter(home), "filter"], stdin=message), lambda: cost(imports))


def beside_bogofilter(work, indexes, count, rounds):
    folders, ours, theirs = unpack(work / "mail", indexes, count), work / "ours", work / "theirs"
    register = [
        [*bogofilter(theirs), flag, "-B", each] for flag, each in zip(("-s", "-n"), folders, strict=True)
    ]
    trials = {
        "learn": (lambda: learn_all(ours, folders), lambda: afresh(theirs, *register)),
        "check": (
            lambda: cost([*nbmilter(ours), "check", *folders]),
            lambda: cost([*bogofilter(theirs), "-e", "-TT", "-B", *folders]),
        ),
    }
    for name, pair in trials.items():
        us, them = best(rounds, *pair)
        print(
            f"{name} {count:,} messages: nbmilter {us.wall:.2f} s ({us.cpu:.2f} s of CPU), bogofilter"
            f" {them.wall:.2f} s ({them.cpu:.2f} s);"
            f" {them.wall / us.wall:.2f}x by wall, {them.cpu / us.cpu:.2f}x by CPU"
        )
    us, them = start_up(ours, min(folders[0].iterdir()))
    print(f"filter: {us.wall * 1000:.0f} ms, imports {them.wall * 1000:.0f} ms; {us.wall / them.wall:.2f}x")


def growth(work, indexes, rounds):
    probe = unpack(work / "probe", indexes, 10_000)
    for count in (10_000, 100_000):
        command = nbmilter(home := work / f"site{count}")
        learn_all(home, unpack(work / str(count), indexes, count))
        commands = ([*command, "rebuild"], [*command, "check", *probe])
        rebuild, check = best(rounds, *(lambda each=each: cost(each) for each in commands))
        print(
            f"{count:,} learnt: rebuild {rebuild.wall:.2f} s, check of 10,000 {check.cpu:.2f} s of CPU,"
            f" filter {start_up(home, min(probe[0].iterdir()))[0].wall * 1000:.0f} ms,"
            f" database {(home / 'nbmilter.db').stat().st_size / 1e6:.0f} MB"
        )


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("indexes", nargs="+", type=Path, metavar="INDEX")
    parser.add_argument("--messages", type=int, default=20_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--growth", action="store_true", help="also compare 10,000 and 100,000 learnt messages"
    )
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as work:
        beside_bogofilter(Path(work), options.indexes, options.messages, options.rounds)
        if options.growth:
            growth(Path(work), options.indexes, options.rounds)


if __name__ == "__main__":
    main()
