"""nbmilter beside its peers on the same mail. Run it as root on Linux, from the checkout.

It moves into a network namespace that has only loopback, and prints one line a figure. A ratio is the
peer's time over nbmilter's, unless its line says otherwise.
"""

import argparse
import os
import platform
import re
import socket
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from benchmarks import commands, listeners
from benchmarks.retrain import retrain
from benchmarks.watch import watch
from benchmarks.workload import Workload, scratch

BENCHMARKS = {
    "check": commands.check,
    "learn": commands.learn,
    "milter": listeners.milter,
    "proxy": listeners.proxy,
    "spamd": listeners.spamd,
    "latency": listeners.latency,
    "filter": commands.filter_one,
    "memory": listeners.memory,
    "growth": commands.growth,
    "retrain": retrain,
    "watch": watch,
}
PEERS = ("bogofilter-bdb", "rspamd", "redis-server", "spamd", "postfix", "dovecot-core")


def isolate():
    """Start this program again where there is only loopback, unless it is there already."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        # Thousands of connections a second would leave the client searching for a port not in TIME_WAIT.
        script = 'ip link set lo up && echo 0 > /proc/sys/net/ipv4/tcp_max_tw_buckets && exec "$@"'
        os.execvp(
            "unshare", ["unshare", "--net", "sh", "-c", script, "sh", sys.executable, *sys.orig_argv[1:]]
        )


def describe_machine():
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    gigabytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    cores = len(os.sched_getaffinity(0))
    print(f"{cores} cores of {processor[1] if processor else platform.machine()}, {gigabytes:.0f} GB")
    packages = (f"{name} {version(name)}" for name in ("nbmilter", "numpy", "aiosmtpd", "IMAPClient"))
    print(f"Python {platform.python_version()}", *packages, sep=", ")
    query = ["dpkg-query", "--show", "--showformat=${Package} ${source:Upstream-Version}, ", *PEERS]
    print(subprocess.run(query, stdout=subprocess.PIPE, text=True).stdout.removesuffix(", "), flush=True)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("indexes", nargs="+", type=Path, metavar="INDEX", help="a TREC-style index")
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, metavar="NAME", help=", ".join(BENCHMARKS))
    parser.add_argument("--messages", type=int, default=20_000, help="all counts scale with it (20000)")
    parser.add_argument("--rounds", type=int, default=3, help="the best of these is shown (3)")
    options = parser.parse_args()
    isolate()
    describe_machine()
    with scratch() as folder:
        work = Workload(options.indexes, options.messages, options.rounds, folder)
        for name in options.only or BENCHMARKS:
            for line in BENCHMARKS[name](work):
                print(f"{name:8} {line}", flush=True)


if __name__ == "__main__":
    main()
