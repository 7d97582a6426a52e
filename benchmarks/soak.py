"""Real mail through a real Postfix while everything around the filter fails in turn. Run it as root.

    python -m benchmarks.soak [--messages N] [--mode MODE]... INDEX...

Like any sender, this one tries again after a 4xx or a broken connection. A message counts as altered
if, X-Spam headers aside, it arrived neither as sent nor as Postfix delivers it without the filter.
The exit status is 1 if any was lost, bounced, altered or not tagged.
"""

import argparse
import re
import smtplib
import sys
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import cycle
from pathlib import Path

from benchmarks.faults import Cable, Faults, small_disk
from benchmarks.workload import LABELS, corpus, scratch, teach
from milter.training.files import read_index
from tests.harness.daemon import Daemon
from tests.harness.next_hop import NextHop
from tests.harness.postfix import Postfix
from tests.harness.programs import free_port, wait_until
from tests.harness.wire import essence, header, sendable

MODES = ("before-queue", "after-queue", "lmtp", "milter")
SENDERS = 4
TRAINING = 500  # of each label
CALM = 2  # seconds between faults


def send(postfix, number, message):
    """How many tries it took; None if the message was refused for good."""
    for tries in range(1, 1000):
        try:
            postfix.send(message, f"number{number}@example.org")
            return tries
        except smtplib.SMTPRecipientsRefused as refusal:
            [(code, _)] = refusal.recipients.values()
        except OSError as error:
            code = getattr(error, "smtp_code", 400)
        if code >= 500:
            return None
        time.sleep(0.2)
    raise TimeoutError(f"message {number} was never accepted")


def collect(postfix, mailbox):
    """Once the queue is empty: the copies that have arrived of each message, by its number."""
    wait_until(lambda: time.sleep(1) or not postfix.queued(), seconds=1800)
    copies = defaultdict(list)
    while mailbox.deliveries:
        mail = mailbox.deliveries.pop()
        copies[int(re.search(rb"<number(\d+)@", mail.sender)[1])].append(mail.content)
    return copies


def assemble(stack, mode):
    """Postfix, the daemon and the mailbox, with a cable before the filter's next hop."""
    folder = stack.enter_context(scratch())
    mailbox, port = stack.enter_context(NextHop()), free_port()
    if mode in ("lmtp", "milter"):
        cable = stack.enter_context(Cable(mailbox.port))
        postfix = Postfix(folder, None, port) if mode == "lmtp" else Postfix(folder, mode, cable.port, port)
    else:
        postfix = Postfix(folder, mode, mailbox.port, port)
        cable = stack.enter_context(Cable(postfix.return_port))
    config = f'[{mode if mode in ("lmtp", "milter") else "smtp"}]\nlisten = "127.0.0.1:{port}"\n'
    config += "" if mode == "milter" else f'relay = "127.0.0.1:{cable.port}"\n'
    database = stack.enter_context(small_disk(folder / "disk")) / "nbmilter.db"
    return stack.enter_context(postfix), Daemon(folder, config, database), cable, mailbox


def soak(mode, training, mail):
    with ExitStack() as stack:
        postfix, daemon, cable, mailbox = assemble(stack, mode)
        teach(lambda label: [*daemon.command, "learn", label], training)
        stack.enter_context(daemon)
        senders = ThreadPoolExecutor(SENDERS)
        stack.callback(senders.shutdown, cancel_futures=True)
        sends = [senders.submit(send, postfix, *numbered) for numbered in enumerate(mail)]
        faults = Counter()
        for fault in cycle(Faults(daemon, cable).all):
            time.sleep(CALM)
            if sends[-1].done():
                break
            fault()
            faults[fault.__name__] += 1
        tries = [done.result() for done in sends]
        copies, log = collect(postfix, mailbox), postfix.log()

    arrived = [(number, copy) for number, some in copies.items() for copy in some]
    suspects = [(number, copy) for number, copy in arrived if essence(copy) != essence(mail[number])]
    unfiltered = deliver_unfiltered({number: mail[number] for number, _ in suspects})
    verdicts = Counter(header(copy, "X-Spam-Verdict") for _, copy in arrived)
    harm = {
        "lost": sum(number not in copies for number, took in enumerate(tries) if took),
        "bounced": tries.count(None) + log.count("status=bounced") + log.count("status=expired"),
        "altered": sum(essence(copy) != essence(unfiltered[number][0]) for number, copy in suspects),
        "not tagged": verdicts[None],
    }
    rest = {
        "duplicates": len(arrived) - len(copies),
        "tries again": sum(took - 1 for took in tries if took) + log.count("status=deferred"),
        "changed by Postfix alone": len(suspects) - harm["altered"],
    }
    print(f"{mode}: {len(mail)} messages")
    for counts in (faults, verdicts, harm, rest):
        print("  " + ", ".join(f"{name}: {count}" for name, count in counts.items()), flush=True)
    return not any(harm.values())


def deliver_unfiltered(mail):
    with scratch() as folder, NextHop() as mailbox, Postfix(folder, None, mailbox.port) as postfix:
        for number, message in mail.items():
            send(postfix, number, message)
        return collect(postfix, mailbox)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--messages", type=int, default=20_000, help="for each mode (default: 20000)")
    parser.add_argument("--mode", action="append", choices=MODES, help="default: all")
    parser.add_argument("index", type=Path, nargs="+")
    options = parser.parse_args(arguments)
    mail = [sendable(raw) for _, raw in corpus(options.index, options.messages)]
    listed = read_index(options.index[0])
    training = [
        entry for label in LABELS for entry in [each for each in listed if each[0] == label][:TRAINING]
    ]
    passed = [soak(mode, training, mail) for mode in options.mode or MODES]
    if not all(passed):
        sys.exit(1)


if __name__ == "__main__":
    main()
