"""The milter beside rspamd's, spamd beside SpamAssassin's, and the daemon's latency and memory.

    python -m benchmarks.listeners INDEX [milter] [spamd] [latency] [memory]

The first half of the index trains each filter, and the second half is sent. Run it as root on Linux:
it moves into a network namespace that has only loopback. Each measurement returns lines of text.
"""

import argparse
import base64
import multiprocessing
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import cycle, islice
from pathlib import Path

from benchmarks import peers
from benchmarks.milter_load import play, sessions
from benchmarks.proxy_speed import cpu_seconds, memory_mb
from milter.training.files import read_index
from tests.integration.daemon import Daemon
from tests.programs import free_port, need
from tests.tagged import crlf

ROUNDS = 3
CLIENTS = 4
SPAMC_MESSAGES = 500


def halves(index):
    """What to learn, as (label, path), and the messages to send."""
    listed = read_index(index)
    rest = (re.sub(rb"\AFrom .*\n", b"", path.read_bytes()) for _, path in listed[len(listed) // 2 :])
    return listed[: len(listed) // 2], [crlf(raw) for raw in rest]


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)


@contextmanager
def nbmilter(table, training):
    with scratch() as folder:
        daemon = Daemon(folder, f'[{table}]\nlisten = "127.0.0.1:{(port := free_port())}"')
        for label in ("spam", "ham"):
            paths = [path for known, path in training if known == label]
            subprocess.run([*daemon.command, "learn", label, *paths], check=True, capture_output=True)
        with daemon:
            yield peers.Server(port, [daemon.process.pid]), daemon


def tree_cpu_seconds(pids):
    children = (Path(f"/proc/{pid}/task/{pid}/children").read_text().split() for pid in pids)
    return sum(map(cpu_seconds, pids)) + sum(map(tree_cpu_seconds, children))


def side_by_side(title, count, ours, theirs):
    """The best of ROUNDS, in turns. A side is (name, server, run); `run()` says how many it flagged."""
    wall, cpu, flagged = {}, {}, {}
    for name, server, run in (ours, theirs) * ROUNDS:
        started, used = time.perf_counter(), tree_cpu_seconds(server.pids)
        flagged[name] = run()
        wall[name] = min(wall.get(name, 1e9), time.perf_counter() - started)
        cpu[name] = min(cpu.get(name, 1e9), tree_cpu_seconds(server.pids) - used)
        assert 0 < flagged[name] < count, f"{name} is not classifying"
    figures = "; ".join(
        f"{name} {count / wall[name]:.0f}/s, {cpu[name] / count * 1e6:.0f} µs of CPU, {flagged[name]} flagged"
        for name in wall
    )
    by_wall, by_cpu = (times[theirs[0]] / times[ours[0]] for times in (wall, cpu))
    return f"{title}: {figures}; {by_wall:.1f}x by wall time, {by_cpu:.1f}x by CPU time"


def milter(index):
    training, mail = halves(index)
    with (
        nbmilter("milter", training) as (ours, _),
        scratch() as folder,
        peers.rspamd(folder, training) as peer,
    ):
        for count in (100, 1):
            sides = [
                (name, server, partial(play, server.port, sessions(server.port, mail, count), CLIENTS))
                for name, server in (("nbmilter", ours), ("rspamd", peer))
            ]
            yield side_by_side(f"Milter, {count} a connection", len(mail), *sides)


def spamd(index):
    training, mail = halves(index)
    mail = mail[:SPAMC_MESSAGES]

    def run(port):
        command = [need("spamc", "spamc"), "-x", "-d", "127.0.0.1", "-p", str(port), "-s", "50000000"]
        with ThreadPoolExecutor(CLIENTS) as pool:
            tagged = pool.map(lambda raw: subprocess.check_output(command, input=raw), mail)
            return sum(b"X-Spam-Flag: YES" in raw for raw in tagged)

    with (
        nbmilter("spamd", training) as (ours, _),
        scratch() as folder,
        peers.spamassassin(folder, training) as peer,
    ):
        sides = (("nbmilter", ours), ("SpamAssassin", peer))
        yield side_by_side("spamc", len(mail), *((name, at, partial(run, at.port)) for name, at in sides))


def large_message():
    head = b"Subject: Photos\r\nContent-Type: multipart/mixed; boundary=b\r\n\r\n--b\r\n\r\nHere.\r\n--b\r\n"
    head += b"Content-Type: image/jpeg\r\nContent-Transfer-Encoding: base64\r\n\r\n"
    return head + crlf(base64.encodebytes(random.Random(0).randbytes(18_300_000))) + b"--b--\r\n"


def _repeat(work, pause, stop):
    while not stop.is_set():
        work()
        stop.wait(pause)


def latency(index, seconds=20):
    """Ordinary mail at half the milter's top rate, one message a connection."""
    training, mail = halves(index)
    with nbmilter("milter", training) as (server, daemon):
        planned, started = sessions(server.port, mail, 1), time.perf_counter()
        play(server.port, planned, CLIENTS)
        gap = 2 * (time.perf_counter() - started) / len(mail)
        # The training unit runs at this niceness too.
        rebuild = partial(
            subprocess.run, ["nice", *daemon.command, "rebuild"], check=True, capture_output=True
        )
        large = partial(play, server.port, sessions(server.port, [large_message()], 1), 1)
        stop = multiprocessing.Event()
        others = [
            multiprocessing.Process(target=_repeat, args=(*job, stop)) for job in [(rebuild, 0), (large, 2)]
        ]
        for other in others:
            other.start()
        times = []
        play(server.port, list(islice(cycle(planned), int(seconds / gap))), 400, gap, times)
        stop.set()
        for other in others:
            other.join()
            assert other.exitcode == 0
    times = [seconds * 1000 for seconds in times]
    cuts = statistics.quantiles(times, n=100)
    yield (
        f"Latency at {1 / gap:.0f}/s, with rebuilds and a 25 MB message every 2 s: median {cuts[49]:.1f} ms,"
        f" 99th percentile {cuts[98]:.1f} ms, worst {max(times):.0f} ms"
    )


def memory(index, messages=1_000_000):
    training, mail = halves(index)
    with nbmilter("milter", training) as (server, daemon):
        pid, planned, sizes = daemon.process.pid, sessions(server.port, mail, 10), []
        for _ in range(-(-messages // len(mail))):
            play(server.port, planned, CLIENTS)
            sizes.append(memory_mb(pid, "VmRSS"))
        yield f"Memory: {sizes[0]:.0f} MB at first, {sizes[-1]:.0f} MB after {len(sizes) * len(mail):,}"
        Path(f"/proc/{pid}/clear_refs").write_text("5")  # forget the peak so far
        play(server.port, sessions(server.port, [large := large_message()] * 5, 1), 1)
        extra = (memory_mb(pid, "VmHWM") - sizes[-1]) * 2**20
        yield f"A 25 MB message: {extra / len(large):.1f}x its size; then {memory_mb(pid, 'VmRSS'):.0f} MB"


MEASUREMENTS = {measure.__name__: measure for measure in (milter, spamd, latency, memory)}


def isolate():
    """Start this program again where there is only loopback, unless it is there already."""
    if [line for line in Path("/proc/net/dev").read_text().splitlines()[2:] if "lo:" not in line]:
        # Thousands of connections a second would leave the client searching for a port not in TIME_WAIT.
        script = 'ip link set lo up && echo 0 > /proc/sys/net/ipv4/tcp_max_tw_buckets && exec "$@"'
        os.execvp("unshare", ["unshare", "--net", "sh", "-c", script, "sh", *sys.orig_argv])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("index", type=Path)
    parser.add_argument("names", nargs="*", metavar="MEASUREMENT")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - MEASUREMENTS.keys():
        parser.error(f"no such measurement: {min(unknown)}")
    isolate()
    for name in arguments.names or MEASUREMENTS:
        for line in MEASUREMENTS[name](arguments.index):
            print(line, flush=True)


if __name__ == "__main__":
    main()
