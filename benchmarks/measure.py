"""Time and memory, as Linux counts them."""

import os
import re
import resource
import subprocess
import time
from pathlib import Path
from typing import NamedTuple


class Cost(NamedTuple):
    wall: float
    cpu: float


def family(pid):
    """A process and its descendants."""
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [pid, *(member for child in children for member in family(child))]


def megabytes(pid, field):
    """`VmRSS`, its peak `VmHWM`, or `Pss`, which divides a shared page among its users."""
    text = Path(f"/proc/{pid}/{'smaps_rollup' if field == 'Pss' else 'status'}").read_text()
    return int(re.search(rf"{field}:\s*(\d+)", text)[1]) * 1024 / 1e6


def cost(work, servers=()):
    """The CPU time is that of the `servers`' families; without any, of the commands that `work` runs."""

    def cpu():
        if not servers:
            return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        tasks = (Path(f"/proc/{pid}/task") for server in servers for pid in family(server))
        return (
            sum(int(file.read_text().split()[0]) for top in tasks for file in top.glob("*/schedstat")) / 1e9
        )

    before, started = cpu(), time.perf_counter()
    work()
    return Cost(time.perf_counter() - started, cpu() - before)


def run(*commands, stdin=os.devnull):
    """What they cost, one after another."""

    def work():
        for command in commands:
            with Path(stdin).open("rb") as source:
                done = subprocess.run(
                    command, stdin=source, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
                )
            assert done.returncode == 0 and b"unscored" not in done.stderr, done.stderr

    return cost(work)


def best(rounds, *trials):
    """The lowest cost of each trial. They take turns, so that a busy spell falls on all alike."""
    results = zip(*([trial() for trial in trials] for _ in range(rounds)), strict=True)
    return [Cost(*map(min, zip(*costs, strict=True))) for costs in results]


def comparison(count, peer, ours, theirs):
    sides = (
        f"{name} {count / side.wall:,.0f}/s, {side.cpu / count * 1e6:,.0f} µs of CPU each"
        for name, side in (("nbmilter", ours), (peer, theirs))
    )
    ratios = f"{theirs.wall / ours.wall:.2f}x by wall time, {theirs.cpu / ours.cpu:.2f}x by CPU time"
    return "; ".join([f"{count:,} messages", *sides, ratios])
