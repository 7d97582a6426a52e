"""`learn` and `check` beside bogofilter, `filter` beside bare imports, and growth with the ledger.

Every figure is of the whole process and its children.
"""

import os
import shutil
import sys
from functools import partial
from pathlib import Path

from benchmarks.measure import best, comparison, run
from tests.harness.programs import need


def nbmilter(home):
    return [Path(sys.executable).with_name("nbmilter"), "--config", os.devnull, "--db", home / "nbmilter.db"]


def bogofilter(home):
    return [need("bogofilter", "bogofilter"), "-C", "-d", home, "--db-transaction=no"]


def learn_afresh(program, work, count):
    home, (spam, ham) = work.folder / f"{program.__name__}{count}", work.unpacked(count)
    shutil.rmtree(home, ignore_errors=True)
    home.mkdir()
    as_spam, as_ham = (["learn", "spam"], ["learn", "ham"]) if program is nbmilter else (["-sB"], ["-nB"])
    return run([*program(home), *as_spam, spam], [*program(home), *as_ham, ham])


def trained(program, work, count):
    """The program's command line, once it has learnt `count` messages."""
    if not (home := work.folder / f"{program.__name__}{count}").exists():
        learn_afresh(program, work, count)
    return program(home)


def learn(work):
    trials = (partial(learn_afresh, program, work, work.messages) for program in (nbmilter, bogofilter))
    yield comparison(work.messages, "bogofilter", *best(work.rounds, *trials))


def check(work):
    mail = work.unpacked(work.messages)
    ours = partial(run, [*trained(nbmilter, work, work.messages), "check", *mail])
    theirs = partial(run, [*trained(bogofilter, work, work.messages), "-e", "-TT", "-B", *mail])
    yield comparison(work.messages, "bogofilter", *best(work.rounds, ours, theirs))


def filtering(work, count):
    message = min(work.unpacked(count)[0].iterdir())
    return partial(run, [*trained(nbmilter, work, count), "filter"], stdin=message)


def filter_one(work):
    imports = partial(run, [sys.executable, "-c", "import numpy, sqlalchemy"])
    ours, bare = (each.wall for each in best(5 * work.rounds, filtering(work, work.messages), imports))
    yield f"{ours * 1000:.0f} ms; only the imports {bare * 1000:.0f} ms; {ours / bare:.2f}x as long"


def growth(work):
    few, many = counts = work.messages // 2, work.messages * 5
    sites, mail = [trained(nbmilter, work, count) for count in counts], work.unpacked(few)
    checks = best(work.rounds, *(partial(run, [*site, "check", *mail]) for site in sites))
    filters = best(5 * work.rounds, *(filtering(work, count) for count in counts))
    for name, unit, (small, large) in (
        (f"check of {few:,}", "s of CPU", [each.cpu for each in checks]),
        ("filter", "ms", [each.wall * 1000 for each in filters]),
        ("rebuild", "s", [run([*site, "rebuild"]).wall for site in sites]),
        ("database", "MB", [site[-1].stat().st_size / 1e6 for site in sites]),
    ):
        yield f"{name}: {small:.2f} {unit} at {few:,} learnt, {large:.2f} at {many:,}; {large / small:.2f}x"
