"""The mail of a benchmark, from TREC-style indexes."""

import base64
import itertools
import random
import re
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from milter.training.files import read_index
from tests.harness.wire import crlf, sendable

LABELS = ("spam", "ham")


@dataclass(frozen=True)
class Workload:
    indexes: list[Path]
    messages: int
    rounds: int
    folder: Path

    def unpacked(self, count):
        """A folder for each label, with `count` messages between them, a file each."""
        top = self.folder / f"mail{count}"
        if not top.exists():
            for label in LABELS:
                (top / label).mkdir(parents=True)
            for number, (label, raw) in enumerate(corpus(self.indexes, count)):
                (top / label / str(number)).write_bytes(raw)
        return [top / label for label in LABELS]

    def halves(self, share=0.15):
        """What a listener learns, as (label, path), and the messages that it is then sent.

        Each is a `share` of `messages`, or all there is, drawn from its own half of every index.
        """
        early, late = [], []
        for listed in map(read_index, self.indexes):
            early += listed[: len(listed) // 2]
            late += listed[len(listed) // 2 :]
        count = min(len(early), int(self.messages * share))
        early, late = (random.Random(0).sample(half, count) for half in (early, late))
        return early, [sendable(path.read_bytes()) for _, path in late]


def corpus(indexes, count):
    """Labels and messages. If there are too few they are used again, under another subject and Message-ID."""
    listed = [entry for index in indexes for entry in read_index(index)]
    for number, (label, path) in zip(range(count), itertools.cycle(listed)):
        raw = re.sub(rb"\AFrom .*\n", b"", path.read_bytes())
        if number >= len(listed):
            raw, changed = re.subn(rb"(?im)^(subject:|message-id: *<)", rb"\g<1>%d" % number, raw, count=2)
            raw = raw if changed else b"Message-ID: <%d@example.org>\n%s" % (number, raw)
        yield label, raw


def large_message(megabytes, number=0):
    """Nearly all of it is an attachment, which comes before the text."""
    head = b"Subject: Scan %d\nContent-Type: multipart/mixed; boundary=b\n\n" % number
    head += b"--b\nContent-Type: application/pdf\nContent-Transfer-Encoding: base64\n\n"
    content = base64.encodebytes(random.Random(number).randbytes(megabytes * 10**6 * 57 // 78))
    return crlf(head + content + b"--b\n\nThe scan is above.\n--b--\n")


def teach(command, training):
    """Run a filter's learning `command(label)` on the paths that have each label."""
    for label in LABELS:
        paths = [path for known, path in training if known == label]
        subprocess.run([*command(label), *paths], check=True, capture_output=True)


@contextmanager
def scratch():
    """A folder that servers which drop root can enter."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)
