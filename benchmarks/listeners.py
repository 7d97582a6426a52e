"""One worker's milter, proxy and spamd beside their peers, and its latency and memory."""

import multiprocessing
import statistics
from contextlib import contextmanager
from functools import partial
from itertools import cycle, islice
from pathlib import Path

from benchmarks import peers
from benchmarks.clients import milter_plan, play, smtp_plan, spamc
from benchmarks.measure import best, comparison, cost, megabytes, run
from benchmarks.workload import large_message, scratch, teach
from tests.harness.daemon import Daemon
from tests.harness.programs import free_port

CLIENTS = 8
LARGE = 25  # megabytes


@contextmanager
def nbmilter(training):
    """Yields its listeners by name, and the daemon. The proxies each relay to an smtp-sink."""
    with scratch() as folder, peers.smtp_sink() as smtp, peers.smtp_sink("-L") as lmtp:
        tables = {"milter": "", "spamd": "", "smtp": f'relay = "{smtp}"', "lmtp": f'relay = "{lmtp}"'}
        ports = {name: free_port() for name in tables}
        config = (f'[{name}]\nlisten = "127.0.0.1:{ports[name]}"\n{rest}\n' for name, rest in tables.items())
        daemon = Daemon(folder, "".join(config))
        teach(lambda label: [*daemon.command, "learn", label], training)
        with daemon:
            yield {name: peers.Server(port, [daemon.process.pid]) for name, port in ports.items()}, daemon
        assert "verdict=spam" in (log := daemon.log()) and "verdict=unscored" not in log, "it did not score"


def side_by_side(work, count, name, servers, client_for, classifies=True):
    """`client_for(port)` makes the function that sends `count` messages and says how many were flagged."""

    def send(client):
        flagged = client()
        assert not classifies or 0 < flagged < count, f"{flagged} of {count} were flagged"

    trials = [partial(cost, partial(send, client_for(server.port)), server.pids) for server in servers]
    return comparison(count, name, *best(work.rounds, *trials))


def milter(work):
    training, mail = work.halves()
    with nbmilter(training) as (ours, _), scratch() as folder, peers.rspamd(folder, training) as peer:
        for each in (100, 1):

            def client_for(port, each=each):
                return partial(play, port, milter_plan(port, mail, each), CLIENTS)

            figures = side_by_side(work, len(mail), "rspamd", (ours["milter"], peer), client_for)
            yield f"{each} a connection: {figures}"


def proxy(work):
    training, mail = work.halves()
    mail = [raw for raw in mail if max(map(len, raw.split(b"\r\n"))) < 998]  # aiosmtpd refuses longer lines
    with nbmilter(training) as (ours, _), peers.aiosmtpd() as peer:
        for each in (100, 1):

            def client_for(port, each=each):
                return partial(play, port, smtp_plan(mail, each), CLIENTS)

            figures = side_by_side(
                work, len(mail), "aiosmtpd", (ours["smtp"], peer), client_for, classifies=False
            )
            yield f"{each} a connection: {figures}"


def spamd(work):
    training, mail = work.halves(share=0.025)  # SpamAssassin is slow to learn and to check
    with nbmilter(training) as (ours, _), scratch() as folder, peers.spamassassin(folder, training) as peer:
        files = [folder / f"{number}.eml" for number in range(len(mail))]
        for file, raw in zip(files, mail, strict=True):
            file.write_bytes(raw)
        servers = (ours["spamd"], peer)
        yield side_by_side(
            work, len(mail), "SpamAssassin", servers, lambda port: partial(spamc, port, files, CLIENTS)
        )


def large_senders(ours):
    """The proxy's goes by LMTP, to a sink of its own: smtp-sink serves no one else while it reads."""
    mail, port = [large_message(LARGE)], ours["milter"].port
    return {
        "milter": partial(play, port, milter_plan(port, mail, 1), 1),
        "proxy": partial(play, ours["lmtp"].port, smtp_plan(mail, 1, b"LHLO"), 1),
    }


@contextmanager
def repeating(work, pause):
    def repeat():
        while not stop.wait(pause):
            work()

    stop = multiprocessing.Event()
    (process := multiprocessing.Process(target=repeat)).start()
    try:
        yield
    finally:
        stop.set()
        process.join()
    assert process.exitcode == 0


def latency(work):
    """Whole connections of one ordinary message each, at half the top rate."""
    training, mail = work.halves()
    with nbmilter(training) as (ours, daemon):
        rebuild = partial(
            run, ["chrt", "--idle", "0", *daemon.command, "rebuild"]
        )  # as the training unit runs it
        for name, send_large in large_senders(ours).items():
            port = ours["milter" if name == "milter" else "smtp"].port
            plan = milter_plan(port, mail, 1) if name == "milter" else smtp_plan(mail, 1)
            gap, times = 2 * cost(partial(play, port, plan, CLIENTS)).wall / len(plan), []
            with repeating(rebuild, 0), repeating(send_large, 2):
                play(port, list(islice(cycle(plan), work.messages)), 400, gap, times)
            cuts = [seconds * 1000 for seconds in statistics.quantiles(times, n=100)]
            yield (
                f"{name} at {1 / gap:,.0f}/s, beside rebuilds and {LARGE} MB every 2 s:"
                f" median {cuts[49]:.1f} ms, 99th percentile {cuts[98]:.1f}, worst {max(times) * 1000:.0f}"
            )


def memory(work):
    training, mail = work.halves()
    with nbmilter(training) as (ours, daemon):
        pid, port, sizes = daemon.process.pid, ours["milter"].port, []
        plan = milter_plan(port, mail, 10)
        while (sent := len(sizes) * len(mail)) < 50 * work.messages:
            play(port, plan, CLIENTS)
            sizes.append(megabytes(pid, "VmRSS"))
        yield f"milter: {sizes[0]:.0f} MB after {len(mail):,} messages, {sizes[-1]:.0f} MB after {sent:,}"
        for name, send_large in large_senders(ours).items():
            Path(f"/proc/{pid}/clear_refs").write_text("5")  # forget the peak so far
            before = megabytes(pid, "VmRSS")
            for _ in range(5):
                send_large()
            extra = megabytes(pid, "VmHWM") - before
            yield f"{name}: a {LARGE} MB message costs {extra / LARGE:.2f}x its size"
