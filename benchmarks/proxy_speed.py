"""The SMTP proxy, scoring and relaying to smtp-sink, beside a stock aiosmtpd that discards the mail.

    python -m benchmarks.proxy_speed INDEX

The first half of the index trains the model and the second half is sent. Then ordinary mail is timed
at half load while a 25 MB message passes now and then. Needs Linux, and Postfix's smtp-sink.
"""

import argparse
import asyncio
import base64
import multiprocessing
import os
import re
import selectors
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from aiosmtpd.handlers import Sink
from aiosmtpd.smtp import SMTP

from milter.training.files import read_index
from tests.integration.daemon import Daemon
from tests.programs import free_port, need, wait_until
from tests.wire import sendable, stuffed

ENVELOPE = [b"MAIL FROM:<sender@example.org>\r\n", b"RCPT TO:<alice@example.test>\r\n", b"DATA\r\n"]
ROUNDS = 3


def stock_aiosmtpd(port):
    async def serve():
        loop = asyncio.get_running_loop()
        server = await loop.create_server(lambda: SMTP(Sink(), hostname="stock"), "127.0.0.1", port)
        await server.serve_forever()

    asyncio.run(serve())


def send(port, sessions, clients, hello=b"EHLO"):
    """Play each session, a list of writes, on a connection of its own. No write is pipelined."""
    waiting, selector = iter(sessions), selectors.DefaultSelector()

    def connect():
        if session := next(waiting, None):
            writes = iter([hello + b" client.example.org\r\n", *session, b"QUIT\r\n"])
            selector.register(socket.create_connection(("127.0.0.1", port)), selectors.EVENT_READ, writes)

    for _ in range(clients):
        connect()
    while selector.get_map():
        for key, _ in selector.select():
            reply = key.fileobj.recv(4096)
            assert reply[:1] in (b"2", b"3"), reply
            if reply.splitlines()[-1][3:4] == b"-":
                continue
            if write := next(key.data, None):
                key.fileobj.sendall(write)
            else:
                selector.unregister(key.fileobj).fileobj.close()
                connect()


def cpu_seconds(pid):
    return (
        sum(int(task.read_text().split()[0]) for task in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9
    )


def memory_mb(pid, field):
    return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def compare(servers, mail, per_connection, clients):
    """Print the best of ROUNDS for each server, taken in turns. Returns nbmilter's messages a second."""
    sessions = [
        [write for wire in mail[start : start + per_connection] for write in (*ENVELOPE, wire)]
        for start in range(0, len(mail), per_connection)
    ]
    rate, cost = dict.fromkeys(servers, 0), dict.fromkeys(servers, float("inf"))
    for name, (port, pid) in [*servers.items()] * ROUNDS:
        started, cpu = time.perf_counter(), cpu_seconds(pid)
        send(port, sessions, clients)
        rate[name] = max(rate[name], len(mail) / (time.perf_counter() - started))
        cost[name] = min(cost[name], (cpu_seconds(pid) - cpu) / len(mail) * 1e6)
    figures = "; ".join(f"{name} {rate[name]:.0f}/s, {cost[name]:.0f} µs of CPU" for name in servers)
    ratios = (
        f"{rate['nbmilter'] / rate['stock']:.2f}x by wall, {cost['stock'] / cost['nbmilter']:.2f}x by CPU"
    )
    print(f"{clients} clients, {per_connection} messages a connection: {figures}; {ratios}")
    return rate["nbmilter"]


def send_large(port):
    """By the same worker's LMTP port, to a sink of its own: smtp-sink serves no one else while it reads."""
    head = b"Subject: Photos\r\nContent-Type: multipart/mixed; boundary=b\r\n\r\n--b\r\n\r\nHere.\r\n--b\r\n"
    head += b"Content-Type: image/jpeg\r\nContent-Transfer-Encoding: base64\r\n\r\n"
    wire = head + base64.encodebytes(os.urandom(18_300_000)).replace(b"\n", b"\r\n") + b"--b--\r\n.\r\n"
    while True:
        send(port, [[*ENVELOPE, wire]], 1, hello=b"LHLO")
        time.sleep(1)


def beside_large_mail(port, large_port, pid, mail, rate):
    Path(f"/proc/{pid}/clear_refs").write_text("5")  # forget the peak so far
    before, times = memory_mb(pid, "VmRSS"), []
    (large := multiprocessing.Process(target=send_large, args=[large_port])).start()
    for wire in mail * ROUNDS:
        started = time.perf_counter()
        send(port, [[*ENVELOPE, wire]], 1)
        times.append(time.perf_counter() - started)
        time.sleep(max(0, 2 / rate - times[-1]))
    assert large.is_alive()
    large.terminate()
    cuts = statistics.quantiles(times, n=100)
    print(
        f"Beside a 25 MB message a second: median {cuts[49] * 1000:.1f} ms, 99th percentile"
        f" {cuts[98] * 1000:.1f} ms, worst {max(times) * 1000:.1f} ms;"
        f" memory {before:.0f} MB, peak {memory_mb(pid, 'VmHWM'):.0f} MB"
    )


def listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as probe:
        return probe.recv(100)


def start_sink(stack, *options):
    port, user = free_port(), ["-u", "nobody"] if os.geteuid() == 0 else []
    sink = subprocess.Popen([need("smtp-sink", "postfix"), *options, *user, f"127.0.0.1:{port}", "256"])
    stack.callback(sink.terminate)
    wait_until(lambda: listening(port))
    return f"127.0.0.1:{port}"


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("index", type=Path)
    index = read_index(parser.parse_args(arguments).index)
    training, rest = index[: len(index) // 2], index[len(index) // 2 :]
    mail = [sendable(path.read_bytes()) for _, path in rest]
    # Stock aiosmtpd refuses longer lines.
    mail = [stuffed(message) for message in mail if max(map(len, message.split(b"\r\n"))) < 998]
    print(f"{len(mail)} messages of {sum(map(len, mail)) // len(mail)} bytes on average")
    port, large_port, stock_port = free_port(), free_port(), free_port()
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        config = f'[smtp]\nlisten = "127.0.0.1:{port}"\nrelay = "{start_sink(stack)}"\n'
        config += f'[lmtp]\nlisten = "127.0.0.1:{large_port}"\nrelay = "{start_sink(stack, "-L")}"\n'
        daemon = Daemon(folder, config)
        for label in ("spam", "ham"):
            paths = [path for known, path in training if known == label]
            subprocess.run([*daemon.command, "learn", label, *paths], check=True, stdout=sys.stderr)
        (stock := multiprocessing.Process(target=stock_aiosmtpd, args=[stock_port])).start()
        stack.callback(stock.terminate)
        stack.enter_context(daemon)
        wait_until(lambda: listening(stock_port))
        servers = {"nbmilter": (port, daemon.process.pid), "stock": (stock_port, stock.pid)}
        rates = [compare(servers, mail, count, clients) for clients in (1, 8) for count in (100, 1)]
        beside_large_mail(port, large_port, daemon.process.pid, mail, rates[-1])
        assert "verdict=un" not in daemon.log().replace("verdict=unsure", ""), "the mail was not scored"


if __name__ == "__main__":
    main()
